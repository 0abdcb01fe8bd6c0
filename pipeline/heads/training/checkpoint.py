"""All that changes during training, and the file that lets a run go on from it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.errors import log
from pipeline.heads.training.schedule import Schedule
from pipeline.storage.files import fingerprint, read_arrays, write_arrays


@dataclass
class State:
    net: nn.Module
    optimizer: torch.optim.Optimizer
    schedule: Schedule
    step: int = 0  # steps done
    stale: int = 0  # validations since the best
    best_loss: float = math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def record(self, validation_loss: float) -> None:
        self.stale += 1
        if validation_loss < self.best_loss:
            self.stale, self.best_loss = 0, float(validation_loss)
            self.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.net.state_dict().items()}

    def _signature(self) -> str:
        """What a checkpoint must share with this run."""
        shapes = {name: tensor.shape for name, tensor in self.net.state_dict().items()}
        return fingerprint(shapes, type(self.optimizer).__name__, self.schedule.epochs, self.schedule.steps)

    def save(self, path: Path) -> None:
        """Tensors are members named `part/name`. The optimiser has a part for each parameter, by its number."""
        parts = {"net": self.net.state_dict(), "best": self.best_weights, **self.optimizer.state_dict()["state"]}
        values = {f"{part}/{name}": value for part, named in parts.items() for name, value in named.items()}
        arrays = {key: value.cpu().numpy() for key, value in values.items() if isinstance(value, Tensor)}
        about = {
            "signature": self._signature(),
            "step": self.step,
            "stale": self.stale,
            "best_loss": self.best_loss,
            "numbers": {key: value for key, value in values.items() if key not in arrays},
        }
        write_arrays(path, about, **arrays)

    def resume(self, path: Path) -> bool:
        """Whether there was a checkpoint of this run to go on from."""
        if not (found := read_arrays(path)):
            return False
        about, arrays = found
        if about.get("signature") != self._signature():
            log.warning("The unfinished training was of another release or network, so it starts again.")
            return False
        values = about["numbers"] | {key: torch.from_numpy(array) for key, array in arrays.items()}
        parts: dict[str, dict[str, Any]] = {}
        for key, value in values.items():
            part, name = key.split("/", 1)
            parts.setdefault(part, {})[name] = value
        self.step, self.stale, self.best_loss = about["step"], about["stale"], about["best_loss"]
        self.net.load_state_dict(parts.pop("net"))
        self.best_weights = parts.pop("best", {})
        by_parameter = {int(number): named for number, named in parts.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": by_parameter})
        return True
