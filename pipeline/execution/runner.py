"""The one runner: splits items into tasks, and runs them on this machine's cores or GPUs, or on a Dask cluster."""

import math
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import SameviewError, log
from pipeline.execution.devices import devices
from pipeline.execution.runtime import GPU_PAIRS, Engine, Tick, engines
from pipeline.networks.entry import Arrays
from pipeline.networks.features import stack
from pipeline.networks.presets import Network
from pipeline.progress import progress

LARGEST_SHARD = 2048
GPU_SPEED = 16  # in slow cores, at least
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Resources:
    """Where a stage finds weights and runs networks."""

    weights: Path | None = None
    device: str = "auto"
    scheduler: str | None = None


def slowest(networks: Sequence[Network]) -> Network:
    """The one that sets the size of batches and tasks."""
    return min(reversed(networks), key=lambda network: network.entry.items_a_minute(network.options))


@dataclass(frozen=True)
class Work[T]:
    """A task is `function(networks, *arguments(share), engine, tick)`, for a share of the item numbers.

    A cluster is sent the function and the arguments, which must therefore pickle.
    """

    networks: Sequence[Network]
    items: int
    function: Callable[..., T]
    arguments: Callable[[np.ndarray], tuple[Any, ...]]

    def shares(self, workers: int, on_gpu: bool) -> list[np.ndarray]:
        """Even shares that keep every worker busy, each under a minute's work."""
        network = slowest(self.networks)
        if on_gpu and network.takes_pairs:  # they need no decoding, so more tasks would only mean smaller batches
            workers = min(workers, math.ceil(self.items / GPU_PAIRS))
        most = min(network.entry.items_a_minute(network.options) * (GPU_SPEED if on_gpu else 1), LARGEST_SHARD)
        rounds = math.ceil(self.items / most / workers)
        return np.array_split(np.arange(self.items), min(self.items, workers * rounds))


def run[T](resources: Resources, work: Work[T], done: Callable[[T], object]) -> None:
    """`done` gets each task's result as it comes, one at a time."""
    name, unit = ("match", "pair") if work.networks[0].takes_pairs else ("extract", "image")
    with progress(name, work.items, unit) as bar:
        (_on_cluster if resources.scheduler else _in_threads)(resources, work, done, bar.update)


def collect[T](resources: Resources, work: Work[T]) -> list[tuple[np.ndarray, T]]:
    """For results that are not stored: runs on this machine, and gives each share with its result, in order."""

    def numbered(networks: Sequence[Network], share: np.ndarray, *rest: object) -> tuple[np.ndarray, T]:
        return share, work.function(networks, *work.arguments(share), *rest)

    results: list[tuple[np.ndarray, T]] = []
    here = replace(resources, scheduler=None)
    run(here, Work(work.networks, work.items, numbered, lambda share: (share,)), results.append)
    return sorted(results, key=lambda result: result[0][0])


def map_batches(
    resources: Resources, network: Network, items: int, compute: Callable[[Engine, np.ndarray], Arrays]
) -> Arrays:
    """Computes batches of item numbers on this machine, and stacks them in order."""

    def task(networks: Sequence[Network], share: np.ndarray, engine: Engine, tick: Tick) -> list[Arrays]:
        return [compute(engine, share[batch]) for batch in engine.batches(network, len(share), tick)]

    results = collect(resources, Work([network], items, task, lambda share: (share,)))
    return stack(batch for _, batches in results for batch in batches)


def _in_threads[T](resources: Resources, work: Work[T], done: Callable[[T], object], count: Tick) -> None:
    """Both runtimes release the GIL, so threads share one copy of each network and start at once."""
    lanes = engines(resources.weights, resources.device, slowest(work.networks), work.items)
    idle: queue.SimpleQueue[Engine] = queue.SimpleQueue()
    for engine in lanes:
        idle.put(engine)
    stop, lock = threading.Event(), threading.Lock()

    def tick(items: int) -> None:
        if stop.is_set():
            raise CancelledError
        with lock:
            count(items)

    def task(share: np.ndarray) -> None:
        engine = idle.get()
        try:
            result = work.function(work.networks, *work.arguments(share), engine, tick)
        finally:
            idle.put(engine)
        with lock:
            done(result)

    pool = ThreadPoolExecutor(len(lanes))
    try:
        shares = work.shares(len(lanes), on_gpu=lanes[0].device != "cpu")
        for future in as_completed([pool.submit(task, share) for share in shares]):
            future.result()
    finally:
        stop.set()  # after Ctrl-C or a failure, the other tasks end at their next batch
        pool.shutdown(cancel_futures=True)


def _on_worker[T](function: Callable[..., T], arguments: tuple[Any, ...], networks: Sequence[Network]) -> T:
    return function(networks, *arguments, lambda items: None)


def _on_cluster[T](resources: Resources, work: Work[T], done: Callable[[T], object], count: Tick) -> None:
    import distributed
    from distributed.client import FutureCancelledError

    try:
        client = distributed.Client(resources.scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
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
            on_gpu = ["cpu"] not in client.run(devices, resources.device).values()
            # A task of their own, so that learned arrays travel once to each worker, and not with every shard.
            networks: distributed.Future = client.submit(partial(list, work.networks), pure=False)
            sizes = {}
            for share in work.shares(sum(client.nthreads().values()), on_gpu):
                task = partial(_on_worker, work.function, (*work.arguments(share), engine))
                sizes[client.submit(task, networks, pure=False)] = len(share)
            for future in distributed.as_completed(sizes, loop=client.loop):
                done(future.result())
                count(sizes[future])
        except (distributed.KilledWorker, FutureCancelledError, ModuleNotFoundError) as error:
            raise SameviewError(
                f"The cluster gave up ({error}). Check that its workers have sameview and enough memory, then run "
                "the same command again: finished shards are kept."
            ) from None
