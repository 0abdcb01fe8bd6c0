"""The processors that this machine offers."""

import os
import re
import shutil
from typing import Any

from pipeline.errors import SameviewError


def devices(asked: str) -> list[str]:
    """The devices that `auto`, `cpu`, `cuda` or `cuda:N` stands for. Without a driver, torch is not imported."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", asked):
        raise SameviewError(f"--device is {asked!r}. Give auto, cpu, cuda or cuda:N.")
    if asked == "cpu" or (asked == "auto" and not (shutil.which("nvidia-smi") or os.path.exists("/dev/nvidiactl"))):
        return ["cpu"]
    import torch

    present = [f"cuda:{number}" for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    found = [device for device in present if asked in ("auto", "cuda", device)]
    if not found and asked != "auto":
        raise SameviewError(f"torch finds no device {asked}. Leave out --device, or give cpu.")
    return found or ["cpu"]


def training_precision(device: str) -> Any:
    """bfloat16 where the hardware has it, and float32 elsewhere."""
    import torch

    native = torch.cpu._is_avx512_bf16_supported() if device == "cpu" else torch.cuda.is_bf16_supported(False)
    return torch.autocast(device.split(":")[0], torch.bfloat16, enabled=native)


def cores() -> int:
    from dask.system import CPU_COUNT  # honours affinity and a container's quota

    return CPU_COUNT
