"""DRnet (Ben Mabrouk et al.): its inputs, and its training by eq. 7. The network is in networks/drnet.py."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pipeline.errors import SameviewError
from pipeline.execution.devices import cores
from pipeline.execution.runtime import Engine
from pipeline.heads.base import Head, Job, Pairs
from pipeline.networks import weights

LEARNING_RATE = 1e-3
WEIGHT_DECAY = 4e-4
PATIENCE = 5  # epochs
FEWEST_STEPS = 80  # in fewer, it does not even fit a tiny pool
MAX_BLOCKS = 16


class Inputs(NamedTuple):
    points: np.ndarray  # (n, 2, k, d + 2) float32: descriptors, then positions
    valid: np.ndarray  # (n, 2, k), false for padding
    pooled: np.ndarray  # (n, 2, width), or (n, 2, 0) without the backbone's features


def epochs_and_steps(pool: int) -> tuple[int, int]:
    """The paper's 80 epochs and 256 pairs a batch for its 100,000 pairs, and less for a smaller pool."""
    batch = min(max(pool // 100, 32), 256)
    epochs = min(max(pool // 1250, 10), 80)
    steps = math.ceil(pool / batch)
    return max(epochs, math.ceil(FEWEST_STEPS / steps)), steps


class DRnet(Head):
    @dataclass(frozen=True)
    class Options:
        resnet: bool = True
        input: Literal["lg", "sp-lg", "sp"] = "lg"
        k: int = 0  # 0: all that `match` kept
        m: int = 3

    log_odds = True
    takes_epochs = True
    # The torch module during `fit`, and afterwards the compiled network, which needs no torch.
    _run: Callable[[Inputs], np.ndarray] | None = None

    def _inputs(self, pairs: Pairs) -> Inputs:
        indices = pairs.pair("indices")
        kept = indices.shape[2]
        k = self.options.k or kept
        if k > kept:
            raise SameviewError(f"k is {k}, but the cache keeps {kept}. Run `sameview match --k {k}`.")
        indices = indices[:, :, :k]
        if self.options.input == "sp":  # by detection score, in place of the matcher's
            scores = pairs.image("scores")
            best = np.argsort(-scores, kind="stable")[:, :, :k]
            indices = np.where(np.take_along_axis(scores, best, 2) > 0, best, -1)

        def top_k(column: str) -> np.ndarray:
            if self.options.input == "lg":
                return pairs.pair(column)[:, :, :k]
            return np.take_along_axis(pairs.image(column), indices[..., None], 2)

        pooled = pairs.image("pooled") if self.options.resnet else np.zeros((len(pairs), 2, 0), "f2")
        points = np.concatenate([top_k("descriptors"), top_k("positions")], -1, dtype="f4")
        return Inputs(points, indices >= 0, pooled)

    def _network_options(self, inputs: Inputs) -> dict[str, int]:
        if self.options.m > MAX_BLOCKS:
            raise SameviewError(f"m is {self.options.m}. Give at most {MAX_BLOCKS} blocks.")
        k, width = inputs.points.shape[2:]
        return {"k": k, "token_width": width - 2, "pooled_width": inputs.pooled.shape[2], "blocks": self.options.m}

    def fit(self, train: Pairs, val: Pairs, job: Job) -> None:
        import torch
        from torch.nn.functional import binary_cross_entropy_with_logits

        from pipeline.heads import training
        from pipeline.networks.drnet import DRnetNetwork

        torch.manual_seed(job.seed)
        with training.enough_memory(self.device):
            net = DRnetNetwork(**self._network_options(self._inputs(train[:1]))).to(self.device)
        self._run = torch.no_grad()(lambda inputs: net(*training.tensors(inputs, self.device)).cpu().numpy())

        def loss(same: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:  # eq. 7
            return binary_cross_entropy_with_logits(net(*inputs), same.float())

        def validation_loss() -> float:
            log_odds = val.map(self.score)
            log_odds_of_truth = np.where(val.same, log_odds, -log_odds)
            return float(np.logaddexp(0, -log_odds_of_truth).mean())

        epochs, steps = epochs_and_steps(len(train))
        training.train(
            net,
            training.Sing(net.parameters(), LEARNING_RATE, WEIGHT_DECAY),
            training.Schedule(job.epochs or epochs, steps, training.cosine_decay(), PATIENCE),
            job,
            batches=lambda rng: np.array_split(rng.permutation(len(train)), steps),
            load=lambda rows, rng: [train.same[rows], *self._inputs(train[rows])],
            loss=loss,
            validate=validation_loss,
        )
        self.arrays = {name: tensor.cpu().numpy() for name, tensor in net.state_dict().items()}
        self._run = None  # so the report scores as the model file will, and the first `verify` finds it compiled

    def score(self, pairs: Pairs) -> np.ndarray:
        inputs = self._inputs(pairs)
        if not self._run:
            network = weights.network("drnet", None, self._network_options(inputs), self.arrays)
            self._run = lambda inputs: Engine(None, self.device, cores()).run(network, *inputs)[0]
        return self._run(inputs)
