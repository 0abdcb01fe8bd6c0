"""Runs a stage's shards as Dask tasks, in this process or on the user's cluster, with a progress bar."""

import itertools
import math
import queue
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from pipeline.errors import SameviewError, log
from pipeline.execution import runtime
from pipeline.execution.runtime import Engine
from pipeline.networks.features import Arrays, stack
from pipeline.networks.presets import Network
from pipeline.progress import progress
from pipeline.storage.usage import size_text

T = TypeVar("T")
Tick = Callable[[int], object]
Task = Callable[[Engine, Tick], T]

LARGEST_SHARD = 2048
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Resources:
    """Where a stage finds weights and runs networks."""

    weights: Path | None = None
    device: str = "auto"
    scheduler: str | None = None


def announce(folder: Path, unit: str, total: int, todo: int, size: int) -> None:
    log.info(f"{total:,} {unit}s: {total - todo:,} cached, {todo:,} to do, taking {size_text(size)} of disk.")
    if todo:
        folder.mkdir(parents=True, exist_ok=True)
    if todo and size > (free := shutil.disk_usage(folder).free):
        raise SameviewError(f"{folder} has only {size_text(free)} free. Make room (`sameview prune`), or move --cache.")


def _shards(network: Network, items: int, workers: int, on_gpu: bool) -> list[np.ndarray]:
    """Even shares that keep every worker busy, each under a minute's work for one slow core."""
    most = min(network.entry.items_a_minute(network.options) * (16 if on_gpu else 1), LARGEST_SHARD)
    return np.array_split(np.arange(items), min(items, workers * math.ceil(items / most / workers)))


def run_tasks(
    resources: Resources,
    network: Network,
    items: int,
    make: Callable[[np.ndarray], Task[T]],
    done: Callable[[T], None],
) -> None:
    """Splits the items among tasks. `make` gives the task for some item numbers, and `done` gets each result."""
    with _bar(network, items) as bar:
        if resources.scheduler:
            _on_cluster(resources, partial(_shards, network, items), make, done, bar)
        else:
            engines = runtime.engines(resources.weights, resources.device, network, items)
            shards = _shards(network, items, len(engines), engines[0].device != "cpu")
            in_threads(engines, [partial(_made, make, shard) for shard in shards], done, bar)


def map_batches(
    resources: Resources, network: Network, items: int, compute: Callable[[Engine, np.ndarray], Arrays]
) -> Arrays:
    """For results that are not stored: computes batches of item numbers on this machine, and stacks them in order."""
    # Never fewer than two, so that one pair's images and its match share the networks loaded for them.
    engines = runtime.engines(resources.weights, resources.device, network, max(items, 2))
    step = min(engines[0].batch(network), math.ceil(items / len(engines)))
    batches = np.split(np.arange(items), range(step, items, step))
    with _bar(network, items) as bar, ThreadPoolExecutor(len(engines)) as pool:
        results = []
        for batch, result in zip(batches, pool.map(compute, itertools.cycle(engines), batches)):
            results.append(result)
            bar.update(len(batch))
    return stack(results)


def _bar(network: Network, items: int) -> tqdm:
    return progress("match", items, "pair") if network.reads else progress("extract", items, "image")


def _made(make: Callable[[np.ndarray], Task[T]], shard: np.ndarray, engine: Engine, tick: Tick) -> T:
    return make(shard)(engine, tick)


def in_threads(engines: Sequence[Engine], tasks: Sequence[Task[T]], done: Callable[[T], None], bar: tqdm) -> None:
    """Both runtimes release the GIL, so threads share one copy of each network and start at once."""
    from dask.threaded import get

    idle: queue.SimpleQueue[Engine] = queue.SimpleQueue()
    for engine in engines:
        idle.put(engine)
    stop, lock = threading.Event(), threading.Lock()

    def tick(count: int) -> None:
        if stop.is_set():
            raise CancelledError
        with lock:
            bar.update(count)

    def run(task: Task[T]) -> None:
        engine = idle.get()
        try:
            result = task(engine, tick)
        finally:
            idle.put(engine)
        with lock:
            done(result)

    graph: dict[Any, Any] = {("shard", number): (partial(run, task),) for number, task in enumerate(tasks)}
    with ThreadPoolExecutor(len(engines)) as pool:
        try:
            get(graph, list(graph), pool=pool)
        finally:
            stop.set()  # after Ctrl-C or a failure, the other tasks end at their next item


def _quiet(count: int) -> None:
    pass


def _on_cluster(
    resources: Resources,
    split: Callable[[int, bool], list[np.ndarray]],
    make: Callable[[np.ndarray], Task[T]],
    done: Callable[[T], None],
    bar: tqdm,
) -> None:
    from distributed import Client, KilledWorker, as_completed
    from distributed.client import FutureCancelledError

    try:
        client = Client(resources.scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SameviewError(
            f"No Dask scheduler answers at {resources.scheduler} ({error}). Check --scheduler."
        ) from None
    with client:
        if not client.nthreads():
            log.info("Waiting for a worker to join %s.", resources.scheduler)
            client.wait_for_workers(1)
        engine = Engine(resources.weights, resources.device)
        try:
            found = client.run(runtime.devices, resources.device).values()
            shards = split(sum(client.nthreads().values()), all(devices != ["cpu"] for devices in found))
            sizes = {client.submit(partial(make(shard), engine, _quiet), pure=False): len(shard) for shard in shards}
            for future in as_completed(sizes, loop=client.loop):
                done(future.result())
                bar.update(sizes[future])
        except (KilledWorker, FutureCancelledError, ModuleNotFoundError) as error:
            raise SameviewError(
                f"The cluster gave up ({error}). Check that its workers have sameview and enough memory, then run "
                "the same command again: finished shards are kept."
            ) from None
