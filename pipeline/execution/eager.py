"""The torch runtime: for a GPU, for a network that does not export, and for a CPU that asks for it."""

import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pipeline.execution.devices import enough_memory, is_out_of_memory
from pipeline.networks.entry import Module

# One batch at a time on a device, so that none runs out of memory because of another.
_turns: dict[str, threading.Lock] = defaultdict(threading.Lock)


class _TrueFloat32:
    """Turns cuDNN's TF32 off while any network runs. The flag is the whole process's, and so the last restores it."""

    def __init__(self) -> None:
        self._lock, self._running, self._was_allowed = threading.Lock(), 0, False

    def __enter__(self) -> None:
        from torch.backends import cudnn

        with self._lock:
            if not self._running:
                self._was_allowed = cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
                cudnn.allow_tf32 = False
            self._running += 1

    def __exit__(self, *error: object) -> None:
        from torch.backends import cudnn

        with self._lock:
            self._running -= 1
            if not self._running:
                cudnn.allow_tf32 = self._was_allowed


_true_float32 = _TrueFloat32()


class Eager:
    """Runs whole batches, and halves the batch for good whenever the device runs out of memory."""

    def __init__(self, module: Module, device: str, half: bool) -> None:
        self.device, self.half, self.batch, self.turn = device, half, 2**20, _turns[device]
        with self.turn, enough_memory(device, "a network's weights"):
            self.module = module.to(device)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        done: list[list[np.ndarray]] = []
        start, count = 0, len(inputs[0])
        with self.turn, _true_float32, enough_memory(self.device, "one item"):
            while start < count:
                size = min(self.batch, count - start)
                try:
                    done.append(self._run([x[start : start + size] for x in inputs]))
                    start += size
                except Exception as error:
                    if size == 1 or not is_out_of_memory(error):
                        raise
                    self.batch = size // 2
        return [np.concatenate(parts) for parts in zip(*done)]

    def _run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        import torch

        with torch.inference_mode(), torch.autocast(self.device.split(":")[0], torch.float16, self.half):
            outputs = self.module(*(torch.tensor(x, device=self.device) for x in inputs))
            # A module may return one bare tensor, as it may for ONNX.
            outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
            return [(output.float() if output.is_floating_point() else output).cpu().numpy() for output in outputs]
