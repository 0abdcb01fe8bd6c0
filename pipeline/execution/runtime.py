"""The one place that picks device and runtime: ONNX Runtime on a CPU, torch in mixed precision on CUDA."""

import io
import threading
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import SameviewError, log
from pipeline.execution.devices import cores, devices
from pipeline.networks.presets import Network
from pipeline.networks.weights import build, home
from pipeline.storage.files import fingerprint, write_bytes

Runner = Callable[..., list[np.ndarray]]  # batches in, batches out

_runners: dict[tuple[str, str, int], Runner] = {}
_loading = threading.Lock()


class Compiled:
    """Runs items one by one: on a CPU one item's activations stay in cache, and a batch's do not."""

    def __init__(self, graph: bytes, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.names = [given.name for given in self.session.get_inputs()]

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        feeds = ({name: x[None] for name, x in zip(self.names, item)} for item in zip(*inputs))
        return [np.concatenate(parts) for parts in zip(*(self.session.run(None, feed) for feed in feeds))]


class Eager:
    """Runs whole batches in torch, and halves the batch for good whenever the device runs out of memory."""

    def __init__(self, module: Any, device: str, half: bool) -> None:
        self.module, self.device, self.half = module.to(device), device, half
        self.batch = 2**20

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        import torch

        done: list[list[np.ndarray]] = []
        start = 0
        while start < len(inputs[0]):
            size = min(self.batch, len(inputs[0]) - start)
            try:
                with (
                    torch.inference_mode(),
                    torch.autocast(self.device.split(":")[0], torch.float16, self.half),
                ):
                    outputs = self.module(*(torch.tensor(x[start : start + size], device=self.device) for x in inputs))
                    done.append([output.cpu().numpy() for output in outputs])
                start += size
            except torch.OutOfMemoryError:
                if size == 1:
                    raise SameviewError(
                        f"{self.device} has no memory for one item. Free it, or give --device cpu."
                    ) from None
                self.batch = size // 2
        return [np.concatenate(parts) for parts in zip(*done)]


@cache
def _definitions() -> str:
    """Changes with the networks' source, so that no compiled graph outlives its definition."""
    files = sorted(Path(__file__).parent.parent.glob("networks/**/*.py"))
    return fingerprint([path.read_text("utf-8") for path in files])


def _graph(network: Network, folder: Path | None, example: Sequence[np.ndarray]) -> bytes:
    """The network as ONNX, exported once and kept under its own checksum."""
    stem = f"{network.key}-{_definitions()}"
    for path in home().glob(f"{stem}-*.onnx"):
        graph = path.read_bytes()
        if path.stem == f"{stem}-{zlib.crc32(graph):08x}":
            return graph

    import torch

    log.info("Compiling %s for this CPU, once.", network.name)
    module, inputs = build(network, folder), tuple(torch.tensor(x[:1]) for x in example)
    # The tracing exporter takes about a second a network. It warns of fixed shapes, which are what we want.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(module, inputs, buffer := io.BytesIO(), dynamo=False, opset_version=20)  # type: ignore[arg-type]
    graph = buffer.getvalue()
    try:
        write_bytes(home() / f"{stem}-{zlib.crc32(graph):08x}.onnx", graph)
    except OSError as error:
        log.warning("Cannot keep it in %s (%s). Set XDG_CACHE_HOME to a folder with room.", home(), error.strerror)
    return graph


@dataclass(frozen=True)
class Engine:
    """Where networks run. It holds settings only, so a worker can be sent one; each process loads a network once."""

    weights: Path | None
    device: str
    threads: int = 1

    def run(self, network: Network, *inputs: np.ndarray) -> list[np.ndarray]:
        key = network.key, devices(self.device)[0], self.threads
        with _loading:
            if key not in _runners:
                _runners[key] = self._load(network, key[1], inputs)
        return _runners[key](*inputs)

    def _load(self, network: Network, device: str, example: Sequence[np.ndarray]) -> Runner:
        if device == "cpu":
            return Compiled(_graph(network, self.weights, example), self.threads)

        return Eager(build(network, self.weights), device, network.entry.half)

    def batch(self, network: Network) -> int:
        """Items to hand over at once."""
        pixels = 1 if network.reads else network.side**2
        if devices(self.device)[0] == "cpu":
            return 8 if network.reads else 1
        return 256 if network.reads else max(1, 2**23 // pixels)


def engines(weights: Path | None, device: str, network: Network, items: int) -> list[Engine]:
    """An engine for each task that should run at once on this machine.

    On a CPU, a task to a core beats all cores on one item, so long as their activations fit in memory.
    A GPU gets two, so that one decodes and writes while the other computes.
    """
    found = devices(device)
    if found != ["cpu"]:
        return [Engine(weights, name) for name in found * 2]
    fit = 16 if network.reads else max(1, min(16, 2**21 // network.side**2))
    lanes = max(1, min(cores(), fit, items))
    return [Engine(weights, "cpu", cores() - lanes + 1)] * lanes
