"""Deep Co-attention based Comparators (Wu et al., 2020), as we read the paper's abstract. See docs/rivals.md."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.errors import SameviewError
from pipeline.heads.base import Job, Pairs
from pipeline.heads.rivals.base import Rival
from pipeline.heads.rivals.comparator import Comparator
from pipeline.heads.training import Schedule, cosine_decay, enough_memory, train
from pipeline.networks.entry import Arrays
from pipeline.networks.loading import learned_arrays
from pipeline.networks.rivals import MapEncoder

EPOCHS = 80
WEIGHT_DECAY = 5e-4
BACKBONE_RATE = 0.1  # times that of the new layers


def fresh_negatives(images: np.ndarray, labels: Arrays, rng: np.random.Generator) -> np.ndarray:
    """(2, m) places in a batch's `images`, which are every pair's first image and then every pair's second.

    Each first image meets another vehicle from its second's camera and view, if the batch has one. A small pool's own
    negatives are soon learned by heart, and these cost the backbone nothing.
    """
    vehicle, camera, view = (labels[name][images] for name in ("vehicle", "camera", "view"))
    first, second = np.arange(len(images)).reshape(2, -1, 1)
    allowed = (vehicle[first] != vehicle) & (camera[second] == camera) & (view[second] == view)
    chosen = (rng.random(allowed.shape) * allowed).argmax(1)
    return np.stack([first[:, 0], chosen])[:, allowed.any(1)]


class DCC(Rival):
    remark = "is our reading of its paper's abstract: neither the full text nor its authors' code was at hand"

    @dataclass(frozen=True)
    class Options:
        backbone: str = "timm/resnet50.tv_in1k"
        size: int = 256
        batch: int = 32  # pairs
        glimpses: int = 4  # at each image
        rate: float = 1e-3

    def fit(self, pairs: Pairs, val: Pairs, job: Job) -> None:
        options = self.options
        if not (options.batch and options.glimpses):
            raise SameviewError("The options batch and glimpses cannot be 0. Give 1 or more.")
        backbone, pixels = self.start(job)
        encoder, comparator = MapEncoder(backbone), Comparator(options.glimpses)
        with enough_memory(self.device):
            net = nn.ModuleList([encoder, comparator]).to(self.device)
        steps = math.ceil(len(pairs) / options.batch)

        def load(batch: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
            images = rng.permuted(pairs.images[batch], axis=1).T.ravel()  # each pair in either order
            negatives = fresh_negatives(images, pairs.labels, rng)
            places = np.hstack([np.arange(len(images)).reshape(2, -1), negatives])
            same = np.pad(pairs.same[batch], (0, negatives.shape[1]))
            return [pixels(images, rng), places, same.astype("f4")]

        def loss(rgb: Tensor, places: Tensor, same: Tensor) -> Tensor:
            _, maps = encoder(rgb)
            map0, map1 = (maps.index_select(0, side) for side in places)
            return F.binary_cross_entropy_with_logits(comparator(map0, map1), same)

        groups = [
            {"params": [*encoder.narrow.parameters(), *comparator.parameters()]},
            {"params": [*backbone.parameters()], "lr": BACKBONE_RATE * options.rate},
        ]
        train(
            net,
            torch.optim.AdamW(groups, options.rate, weight_decay=WEIGHT_DECAY, fused=True),
            Schedule(job.epochs or EPOCHS, steps, cosine_decay()),
            job,
            batches=lambda rng: np.array_split(rng.permutation(len(pairs)), steps),
            load=load,
            loss=loss,
        )
        self.arrays = learned_arrays(comparator, {})
        self.keep("dcc", encoder, backbone, job)

    @cached_property
    def _comparator(self) -> Comparator:
        comparator = Comparator(self.options.glimpses)
        comparator.load_state_dict({key: torch.tensor(array) for key, array in self.arrays.items()})
        return comparator.to(self.device).eval()

    @torch.no_grad()
    def score(self, pairs: Pairs) -> np.ndarray:
        map0, map1 = torch.tensor(pairs.image("map"), device=self.device).float().unbind(1)
        return ((self._comparator(map0, map1) + self._comparator(map1, map0)) / 2).cpu().numpy()
