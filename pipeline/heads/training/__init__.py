"""The loop that trains a torch head: streaming, SING, early stopping and resumption."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import SameviewError, log
from pipeline.execution.devices import training_precision
from pipeline.heads.base import Job
from pipeline.heads.training.sing import Sing
from pipeline.progress import progress
from pipeline.storage.files import read_arrays, write_arrays

LEARNING_RATE = 1e-3
WEIGHT_DECAY = 4e-4
WARM_UP = 0.05
CHECKPOINT_SECONDS = 15
READ_AHEAD = 4


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps: int  # in an epoch
    patience: int  # epochs without a better validation loss

    def rate(self, step: int) -> float:
        share = (step + 1) / (self.epochs * self.steps + 1)
        return LEARNING_RATE * min(share / WARM_UP, (1 + math.cos(math.pi * (share - WARM_UP) / (1 - WARM_UP))) / 2)


def _read_ahead(load: Callable[[Any], Sequence[np.ndarray]], batches: Iterable[Any]) -> Iterator[Sequence[np.ndarray]]:
    with ThreadPoolExecutor(2) as pool:
        waiting: deque[Future] = deque()
        for batch in batches:
            waiting.append(pool.submit(load, batch))
            if len(waiting) > READ_AHEAD:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def tensors(arrays: Iterable[np.ndarray], device: str) -> list[Tensor]:
    return [torch.tensor(array, device=device) for array in arrays]


def train(
    net: nn.Module,
    schedule: Schedule,
    batches: Callable[[np.random.Generator], Sequence[Any]],
    load: Callable[[Any], Sequence[np.ndarray]],
    loss: Callable[..., Tensor],
    validate: Callable[[], float],
    job: Job,
) -> None:
    """Leaves `net` at its lowest `validate()`. Every draw is seeded by its step, so resuming changes nothing."""
    device = str(next(net.parameters()).device)
    sing = Sing(net.parameters(), WEIGHT_DECAY)
    current = list(net.state_dict().values())
    best = [tensor.clone() for tensor in current]
    state = {str(i): t for i, t in enumerate([*current, *best, *sing.first, *sing.second, *sing.slow])}
    record = {"steps": 0, "loss": math.inf, "epoch": 0}
    if job.checkpoint and (found := read_arrays(job.checkpoint)):
        record = found[0]
        sing.steps = int(record["steps"])
        for name, tensor in state.items():
            tensor.copy_(torch.from_numpy(found[1].pop(name)))
        log.info("Resuming in epoch %d.", sing.steps // schedule.steps + 1)

    saved = time.monotonic()
    with progress("train", schedule.epochs * schedule.steps, "step", sing.steps) as bar:
        for epoch in range(sing.steps // schedule.steps, schedule.epochs):
            if epoch - record["epoch"] > schedule.patience:
                break
            order = batches(np.random.default_rng([job.seed, epoch]))
            for batch in _read_ahead(load, order[sing.steps % schedule.steps :]):
                torch.manual_seed(job.seed + sing.steps)
                net.train()
                with training_precision(device):
                    value = loss(*tensors(batch, device))
                value.backward()
                sing.step(schedule.rate(sing.steps))
                bar.update()
                if sing.steps % schedule.steps == 0:
                    net.eval()
                    if (now := validate()) < record["loss"]:
                        record |= {"loss": now, "epoch": epoch}
                        torch._foreach_copy_(best, current)
                    bar.set_postfix(epoch=epoch + 1, val=f"{now:.3f}", refresh=False)
                if job.checkpoint and time.monotonic() - saved > CHECKPOINT_SECONDS:
                    arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
                    write_arrays(job.checkpoint, record | {"steps": sing.steps}, **arrays)
                    saved = time.monotonic()
    if math.isinf(record["loss"]):
        raise SameviewError("Training gave no finite validation loss. Run `sameview check`, or try another --seed.")
    torch._foreach_copy_(current, best)
    net.eval()
