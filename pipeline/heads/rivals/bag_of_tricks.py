"""Bag of Tricks (Luo et al., 2019), with its backbone trained."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.heads.base import Job, Pairs
from pipeline.heads.rivals.base import EmbeddingRival, batch_hard_triplet, classifier
from pipeline.heads.rivals.images import VehicleSampler
from pipeline.heads.training import Schedule, enough_memory, step_decay, train
from pipeline.networks.rivals import NeckEncoder

EPOCHS, WARM_UP, CUTS = 120, 10, (40, 70)
MARGIN = 0.3
SMOOTHING = 0.1
WEIGHT_DECAY = 5e-4


class BagOfTricks(EmbeddingRival):
    @dataclass(frozen=True)
    class Options:
        backbone: str = "timm/resnet50.tv_in1k"
        size: int = 256
        vehicles: int = 16  # in a batch
        instances: int = 4  # images of each
        rate: float = 3.5e-4

    def fit(self, pairs: Pairs, val: Pairs, job: Job) -> None:
        options, triplet = self.options, batch_hard_triplet(MARGIN)
        sampler = VehicleSampler(np.unique(pairs.images), pairs.labels["vehicle"], options.vehicles, options.instances)
        backbone, pixels = self.start(job)
        encoder = NeckEncoder(backbone)
        classify = classifier(encoder.width, len(sampler.groups))
        with enough_memory(self.device):
            net = nn.ModuleList([encoder, classify]).to(self.device)

        def loss(rgb: Tensor, vehicles: Tensor) -> Tensor:
            pooled = encoder.pooled(rgb)
            identity = F.cross_entropy(classify(encoder.neck(pooled)), vehicles, label_smoothing=SMOOTHING)
            return identity + triplet(pooled, vehicles)

        rate = step_decay(WARM_UP / EPOCHS, [cut / EPOCHS for cut in CUTS])
        train(
            net,
            torch.optim.Adam(net.parameters(), options.rate, weight_decay=WEIGHT_DECAY, fused=True),
            Schedule(job.epochs or EPOCHS, sampler.steps, rate),
            job,
            batches=sampler,
            load=lambda batch, rng: [pixels(batch[0], rng), batch[1]],
            loss=loss,
        )
        self.keep("bot_full", encoder, backbone, job)
