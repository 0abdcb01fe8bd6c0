"""The processors that this machine offers, and running out of their memory."""

import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.errors import SameviewError, log

CGROUP = Path("/sys/fs/cgroup")
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # versions 2 and 1
# torch on a card and on a CPU, CUDA's libraries, then ONNX Runtime. Most raise no class of their own for it.
OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|out of memory|DefaultCPUAllocator|_ALLOC_FAILED|Failed to allocate memory|bad.alloc"
)


def quota() -> int | None:
    """The cores that a container's limit amounts to, if there is one."""
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such file, or "max"
            allowed, period = map(int, " ".join((CGROUP / name).read_text() for name in names).split())
            if allowed > 0:
                return math.ceil(allowed / period)
    return None


@cache
def cores() -> int:
    """Those that this process may use. Libraries that count them take a tenth of a second to import."""
    affinity = getattr(os, "sched_getaffinity", None)
    present = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(present, quota() or present)


def _has_kernels(capability: tuple[int, int], built_for: list[str]) -> bool:
    """Machine code (sm_86) runs on later cards of its own generation, and PTX (compute_86) on all later cards."""
    targets = [(kind, divmod(int(n), 10)) for kind, n in re.findall(r"(sm|compute)_(\d+)", " ".join(built_for))]
    return not targets or any(
        target <= capability and (kind == "compute" or target[0] == capability[0]) for kind, target in targets
    )


def _cards(asked: str) -> tuple[list[str], str]:
    """The cards of those asked for that torch can use, and what is wrong with the others."""
    import torch

    usable, faults = [], []
    for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        if asked not in ("auto", "cuda", name := f"cuda:{number}"):
            continue
        if _has_kernels(torch.cuda.get_device_capability(number), torch.cuda.get_arch_list()):
            usable.append(name)
        else:
            faults.append(f"has no kernels for {name} ({torch.cuda.get_device_name(number)})")
    if not (usable or faults):
        faults.append(f"finds no device {'cuda' if asked == 'auto' else asked}")
    return usable, f"torch {torch.__version__} {' and '.join(faults)}" if faults else ""


@cache
def _found(asked: str) -> tuple[str, ...]:
    if asked == "cpu" or (asked == "auto" and not (shutil.which("nvidia-smi") or os.path.exists("/dev/nvidiactl"))):
        return ("cpu",)
    usable, fault = _cards(asked)
    if not usable and asked != "auto":
        raise SameviewError(f"{fault}. Install a build for the card, or give --device cpu.")
    if fault:
        log.warning("%s, so this runs on %s. Install a build for the card.", fault, ", ".join(usable) or "the CPU")
    return tuple(usable or ["cpu"])


def devices(asked: str) -> list[str]:
    """The devices that `auto`, `cpu`, `cuda` or `cuda:N` stands for. Without a driver, torch is not imported."""
    setting = "--device"
    if asked == "auto":
        setting, asked = "SAMEVIEW_DEVICE", os.environ.get("SAMEVIEW_DEVICE") or "auto"
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", asked):
        raise SameviewError(f"{setting} is {asked!r}. Give auto, cpu, cuda or cuda:N.")
    return list(_found(asked))


def has_bfloat16(device: str) -> bool:
    import torch

    if device == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cuda.get_device_capability(device) >= (8, 0)


def training_precision(device: str) -> Any:
    """bfloat16 where the hardware has it, and float32 elsewhere."""
    import torch

    return torch.autocast(device.split(":")[0], torch.bfloat16, enabled=has_bfloat16(device))


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(OUT_OF_MEMORY.search(repr(error)))


@contextmanager
def enough_memory(device: str, work: str, remedy: str = "Free some") -> Iterator[None]:
    """Turns running out of memory, in torch, ONNX Runtime or numpy, into a message."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        elsewhere = "" if device == "cpu" else ", or give --device cpu"
        raise SameviewError(f"{device} has no memory for {work}. {remedy}{elsewhere}.") from None
