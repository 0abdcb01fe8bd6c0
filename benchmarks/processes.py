"""Timing a whole command, as a user waits for it."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
SAMEVIEW = (sys.executable, ROOT / "cli.py")


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak: int  # bytes
    log: str  # standard error


def in_new_process[T](function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _run(command: list[str], folder: Path, environment: Mapping[str, str]) -> Usage:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env={**os.environ, **environment}, capture_output=True, text=True)
    seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed: {done.stderr[-2000:]}")
    return Usage(seconds, used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss, done.stderr)


def measure(*words: object, folder: Path = ROOT, environment: Mapping[str, str] | None = None) -> Usage:
    """Started from a small process, because a command's peak memory counts that of whatever started it."""
    return in_new_process(_run, list(map(str, words)), folder, environment or {})


@contextmanager
def on_one_core() -> Iterator[None]:
    """For every process that is started meanwhile."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def beside_a_busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield
        finally:
            busy.kill()
