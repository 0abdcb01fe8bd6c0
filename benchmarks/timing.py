"""Taking turns, each contender in a process of its own, and printing the outcome."""

import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.execution.compiled import Compiled
from pipeline.execution.devices import cores, devices

# Importing sameview has torch's idle threads sleep. The stock way gets torch's own setting back.
STOCK_THREADS = {"GOMP_SPINCOUNT": "300000"}

Work = Callable[[], object]
_work: list[Work] = []


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)  # for each turn
    peak: int = 0  # bytes of the whole process

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def peak_memory() -> int:
    """Of this process. getrusage would count what its parent held when it was started."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0])


def timed(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _prepare(make: Callable[[], Work]) -> None:
    _work.append(make())
    _work[0]()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far, which was that of compiling or of trials


def _turn() -> tuple[float, int]:
    return timed(_work[0]), peak_memory()


def take_turns(contenders: Mapping[str, Callable[[], Work]], turns: int) -> dict[str, Timing]:
    """Each contender makes its work and does it once untimed, which leaves out imports and loading for all alike."""
    timings = {name: Timing() for name in contenders}
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in contenders}
        for name, make in contenders.items():
            pools[name].submit(_prepare, make).result()
        for _ in range(turns):
            for name, timing in timings.items():
                seconds, timing.peak = pools[name].submit(_turn).result()
                timing.seconds.append(seconds)
    return timings


def ratio(slow: Iterable[float], fast: Iterable[float]) -> str:
    """The median over turns, with the lowest and highest."""
    ratios = [a / b for a, b in zip(slow, fast)]
    return f"{statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"


def matrix_throughput(device: str) -> float:
    """The best rate of a large product, in FLOP/s: float32 by numpy or ONNX Runtime, and float16 on a GPU."""
    if device == "cpu":
        from onnx import numpy_helper, parser

        x = np.random.default_rng(0).random((1, 2048, 2048), "f4")
        model = parser.parse_model(
            '<ir_version: 9, opset_import: ["": 20]> g (float[1,N,N] x) => (float[1,N,N] y) { y = MatMul(x, w) }'
        )
        model.graph.initializer.append(numpy_helper.from_array(x[0], "w"))
        products = partial(np.matmul, x, x), partial(Compiled(model.SerializeToString(), cores()), x)
        return 2 * 2048**3 / min(timed(product) for product in products for _ in range(30))
    import torch

    y = torch.rand(8192, 8192, device=device, dtype=torch.float16)
    return 2 * len(y) ** 3 / min(timed(lambda: (y @ y)[0, 0].item()) for _ in range(10))


def machine() -> str:
    names = (line.split(":")[1] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
    return f"{cores()} cores of {next(names, platform.machine()).strip()}"


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A Markdown table, a row at a time as each is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def each_device() -> dict[str, str]:
    """The CPU and the first card, each with its description. SAMEVIEW_DEVICE picks one of them."""
    import torch

    best, names = devices("auto")[0], {"cpu": f"{machine()} with {torch.backends.cpu.get_cpu_capability()}"}
    if best != "cpu":
        names[best] = f"{torch.cuda.get_device_name(best)}, beside {machine()}"
    if os.environ.get("SAMEVIEW_DEVICE"):
        return {best: names[best]}
    if best == "cpu":
        print("\nThere is no CUDA device, so the GPU is not measured.")
    return names
