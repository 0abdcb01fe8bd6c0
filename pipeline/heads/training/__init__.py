"""The one loop that trains every torch head: any optimiser and schedule, read-ahead, early stopping and resumption."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import SameviewError, log
from pipeline.execution import devices
from pipeline.heads.base import Job
from pipeline.heads.training.checkpoint import State
from pipeline.heads.training.read_ahead import ReadAhead
from pipeline.heads.training.schedule import Schedule, cosine_decay, step_decay
from pipeline.heads.training.sing import Sing
from pipeline.progress import progress

__all__ = ["Schedule", "Sing", "cosine_decay", "enough_memory", "step_decay", "tensors", "train"]

CHECKPOINT_SECONDS = 15  # between checkpoints, and as many again for each further second that writing one takes
FEWEST_READERS, MOST_READERS = 2, 8  # threads, one for each core. Each holds two batches in memory


def tensors(arrays: Iterable[np.ndarray], device: str) -> list[Tensor]:
    """A blocking copy would wait for a GPU to finish the step before."""
    return [torch.tensor(array).to(device, non_blocking=True) for array in arrays]


def enough_memory(device: str) -> AbstractContextManager[None]:
    """Turns running out of memory into a message. `train` does so itself; put this around `net.to(device)`."""
    return devices.enough_memory(device, "training this head", "Free some, or make the head smaller with --option")


def train[Batch](
    net: nn.Module,
    optimizer: torch.optim.Optimizer,
    schedule: Schedule,
    job: Job,
    *,
    batches: Callable[[np.random.Generator], Sequence[Batch]],
    load: Callable[[Batch, np.random.Generator], Sequence[np.ndarray]],
    loss: Callable[..., Tensor],
    validate: Callable[[], float] | None = None,
    longest_gradient: float | None = None,
) -> None:
    """Leaves `net` in eval mode, at the epoch with the lowest `validate()`, or without one at its last step.

    `batches` draws an epoch's `schedule.steps` batches, as indices or the like. `load` turns one into arrays, on
    other threads, with a generator of that step's own for augmentation. `loss` gets those arrays as tensors.
    All that is learned must be in `net`. Every draw is seeded by its epoch or step, so resuming changes nothing.
    """
    device = str(next(net.parameters()).device)
    full_rates = [group["lr"] for group in optimizer.param_groups]
    state = State(net, optimizer, schedule)
    readers = min(max(devices.cores(), FEWEST_READERS), MOST_READERS)

    def loads(first_step: int) -> Iterator[Callable[[], Sequence[np.ndarray]]]:
        for epoch in range(first_step // schedule.steps, schedule.epochs):
            steps = range(epoch * schedule.steps, (epoch + 1) * schedule.steps)
            for step, batch in zip(steps, batches(np.random.default_rng([job.seed, epoch])), strict=True):
                if step >= first_step:
                    yield partial(load, batch, np.random.default_rng([job.seed, epoch, step + 1]))

    def take_step(arrays: Sequence[np.ndarray]) -> None:
        torch.manual_seed(job.seed * schedule.total + state.step)  # for dropout
        for group, full_rate in zip(optimizer.param_groups, full_rates):
            group["lr"] = full_rate * schedule.factor(state.step)
        net.train()
        with devices.training_precision(device):
            value = loss(*tensors(arrays, device))
        value.backward()
        if longest_gradient:
            nn.utils.clip_grad_norm_(net.parameters(), longest_gradient)
        optimizer.step()
        optimizer.zero_grad()
        state.step += 1

    with enough_memory(device):
        if job.checkpoint and state.resume(job.checkpoint):
            log.info("Resuming in epoch %d.", state.step // schedule.steps + 1)
        start = time.monotonic()
        next_checkpoint = start + CHECKPOINT_SECONDS
        with (
            ReadAhead(loads(state.step), readers) as data,
            progress("train", schedule.total, "step", state.step) as bar,
        ):
            for arrays in data:
                take_step(arrays)
                bar.update()
                if validate and state.step % schedule.steps == 0:
                    net.eval()
                    with torch.no_grad():
                        state.record(validation_loss := validate())
                    bar.set_postfix(epoch=state.step // schedule.steps, val=f"{validation_loss:.3f}", refresh=False)
                    if state.stale == schedule.patience:
                        break
                if job.checkpoint and (now := time.monotonic()) >= next_checkpoint:
                    state.save(job.checkpoint)
                    next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS * max(1, time.monotonic() - now)
        took = f"{time.monotonic() - start:.1f} s, with {data.waiting:.0%} of the time spent waiting for data"
        log.info("Trained to step %d in %s.", state.step, took)

    if state.best_weights:
        net.load_state_dict(state.best_weights)
    if (validate and math.isinf(state.best_loss)) or not all(weight.isfinite().all() for weight in net.parameters()):
        raise SameviewError("Training gave no finite loss. Run `sameview check`, or try another --seed.")
    net.eval()
