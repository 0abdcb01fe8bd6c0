"""The one place that picks a runtime, a batch size and a number of threads, and that holds loaded networks."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.errors import SameviewError, log
from pipeline.execution.compiled import Compiled, graph_of
from pipeline.execution.devices import cores, devices, enough_memory, is_out_of_memory
from pipeline.execution.eager import Eager
from pipeline.networks.presets import Network
from pipeline.networks.weights import build

Loaded = Callable[..., list[np.ndarray]]  # batches in, batches out
Tick = Callable[[int], object]  # is told how many more items are done

MOST_LOADED = 8  # networks held in memory for each device
MOST_LANES = 16  # tasks at once on a device; more would only wait for the GIL
GPU_PAIRS = 256  # in a batch

_loaded: dict[str, dict[tuple[str, str, int], Loaded]] = {}  # by device, with the longest unused first
_loading = threading.Lock()


def _runtime(device: str) -> str:
    chosen = os.environ.get("SAMEVIEW_RUNTIME") or "onnx"
    if chosen not in ("onnx", "torch"):
        raise SameviewError(f"SAMEVIEW_RUNTIME is {chosen!r}. Give onnx or torch.")
    return chosen if device == "cpu" else "torch"


def fixed_batch(network: Network) -> int:
    """An ONNX file may take just so many images, and then fewer cost as much."""
    return network.options["batch"] if network.entry.exported else 1


@dataclass(frozen=True)
class Engine:
    """Where networks run. It holds settings only, so a worker can be sent one; each process loads a network once."""

    weights: Path | None
    device: str
    threads: int = 1

    def run(self, network: Network, *inputs: np.ndarray) -> list[np.ndarray]:
        device = devices(self.device)[0]
        key = network.key, _runtime(device), self.threads
        with enough_memory(device, network.name):
            with _loading:
                held = _loaded.setdefault(device, {})
                held[key] = loaded = held.pop(key, None) or self._load(network, device, inputs)
                if len(held) > MOST_LOADED:
                    del held[next(iter(held))]
            return loaded(*inputs)

    def _load(self, network: Network, device: str, example: Sequence[np.ndarray]) -> Loaded:
        if network.entry.exported:
            return build(network, self.weights)(self.threads if device == "cpu" else cores())
        if _runtime(device) == "onnx":
            try:
                return Compiled(graph_of(network, self.weights, example), self.threads)
            except Exception as error:  # the exporter and ONNX Runtime each refuse in many ways
                if isinstance(error, SameviewError) or is_out_of_memory(error):
                    raise
                reason = str(error).partition("\n")[0]
                log.warning("%s does not compile, so it runs in torch, which is slower. (%s)", network.name, reason)
        return Eager(build(network, self.weights), device, half=network.entry.half and device != "cpu")

    def batch(self, network: Network) -> int:
        """Items to hand over at once. On a CPU, that only spreads Python's share over several quick ones."""
        on_cpu = devices(self.device)[0] == "cpu"
        if network.takes_pairs:
            return 8 if on_cpu else GPU_PAIRS
        if (fixed := fixed_batch(network)) > 1:
            return fixed
        return max(1, (2**17 if on_cpu else 2**23) // max(network.side, 128) ** 2)

    def batches(self, network: Network, items: int, tick: Tick) -> Iterator[slice]:
        """Slices of the items, each of which counts as done when the next is asked for."""
        step = self.batch(network)
        for start in range(0, items, step):
            yield slice(start, start + step)
            tick(min(step, items - start))


def engines(weights: Path | None, device: str, network: Network, items: int) -> list[Engine]:
    """An engine for each task that should run at once on this machine.

    torch runs one batch at a time on a device, while the other tasks decode and write. For a compiled network, a task
    to a core beats all cores on one item, so long as their activations fit in memory. A few items go two at a time and
    share the cores. There is nothing in between, because each number of threads needs its own copy of the network.
    """
    found = devices(device)
    if _runtime(found[0]) == "torch":
        return [Engine(weights, name) for name in found] * max(2, min(cores() // len(found), MOST_LANES))
    fit = MOST_LANES if network.takes_pairs else max(1, 2**21 // network.side**2)
    lanes = min(cores(), fit, MOST_LANES)
    if 2 * max(items, 2) <= lanes:  # one item runs as two do, so that a pair and its images share their copies
        lanes = 2
    return [Engine(weights, "cpu", cores() - lanes + 1)] * lanes
