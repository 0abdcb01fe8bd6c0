"""How long to train, at what rate, and when to give up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Rate = Callable[[float], float]  # from the share of training that is done to a factor on each group's learning rate


def cosine_decay(warm_up: float = 0.05) -> Rate:
    """Rises in a line over the share `warm_up` of training, then falls to 0 along half a cosine."""

    def factor(done: float) -> float:
        if done < warm_up:
            return done / warm_up
        return (1 + math.cos(math.pi * (done - warm_up) / (1 - warm_up))) / 2

    return factor


def step_decay(warm_up: float, cuts: Sequence[float]) -> Rate:
    """Rises in a line over the share `warm_up` of training, then falls tenfold at each share in `cuts`."""
    return lambda done: done / warm_up if done < warm_up else 0.1 ** sum(done >= cut for cut in cuts)


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps: int  # in an epoch
    rate: Rate
    patience: int | None = None  # epochs in a row with no gain that end training; None runs every epoch

    @property
    def total(self) -> int:
        return self.epochs * self.steps

    def factor(self, step: int) -> float:
        return self.rate((step + 1) / (self.total + 1))  # neither the first step nor the last has a rate of 0
