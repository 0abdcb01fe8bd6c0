"""TransReID (He et al., 2021), by its authors' settings for VeRi."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.heads.base import Job, Pairs
from pipeline.heads.rivals.base import EmbeddingRival, batch_hard_triplet, classifier
from pipeline.heads.rivals.images import VehicleSampler
from pipeline.heads.training import Schedule, cosine_decay, enough_memory, train
from pipeline.networks.rivals import GROUPS, JigsawEncoder, neck

EPOCHS, WARM_UP = 120, 5
MOMENTUM, WEIGHT_DECAY = 0.9, 1e-4
BIAS_RATE = 2  # times that of the other parameters
# The authors clip nothing, but warm up over thousands of steps. After a small set's few, SGD can ruin the ViT.
LONGEST_GRADIENT = 3.0
SIDE_WEIGHT = 3.0
SIDE_DROPPED = 0.5  # the share of training images that get no side information, as no image does afterwards


def viewpoints(pairs: Pairs) -> np.ndarray:
    """For each image, a number from 1 for its camera and view together, or 0 if it has neither."""
    labels = np.stack([pairs.labels["camera"], pairs.labels["view"]], 1)
    numbers = np.unique(labels, axis=0, return_inverse=True)[1].ravel() + 1
    return np.where((labels >= 0).any(1), numbers, 0)


class TransReID(EmbeddingRival):
    remark = "uses camera and view labels in training only"

    @dataclass(frozen=True)
    class Options:
        backbone: str = "google/vit-base-patch16-224"
        size: int = 256
        vehicles: int = 16  # in a batch
        instances: int = 4  # images of each
        rate: float = 0.01

    def fit(self, pairs: Pairs, val: Pairs, job: Job) -> None:
        options, triplet, viewpoint_of = self.options, batch_hard_triplet(None), viewpoints(pairs)
        sampler = VehicleSampler(np.unique(pairs.images), pairs.labels["vehicle"], options.vehicles, options.instances)
        backbone, pixels = self.start(job)
        encoder = JigsawEncoder(backbone)
        side = nn.Embedding(viewpoint_of.max() + 1, encoder.width, padding_idx=0)
        nn.init.trunc_normal_(side.weight[1:], std=0.02)
        classifiers = [
            nn.Sequential(neck(encoder.width), classifier(encoder.width, len(sampler.groups)))
            for _ in range(1 + GROUPS)
        ]
        with enough_memory(self.device):
            net = nn.ModuleList([encoder, side, *classifiers]).to(self.device)

        def load(batch: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
            images, vehicles = batch
            told = rng.random(len(images)) >= SIDE_DROPPED
            return [pixels(images, rng), vehicles, np.where(told, viewpoint_of[images], 0)]

        def loss(rgb: Tensor, vehicles: Tensor, viewpoint: Tensor) -> Tensor:
            features = encoder.features(rgb, SIDE_WEIGHT * side(viewpoint)[:, None])
            whole, *parts = (
                F.cross_entropy(classify(feature), vehicles) + triplet(feature, vehicles)
                for classify, feature in zip(classifiers, features.unbind(1))
            )
            return (whole + sum(parts) / GROUPS) / 2

        biases = [tensor for name, tensor in net.named_parameters() if name.endswith("bias")]
        others = [tensor for name, tensor in net.named_parameters() if not name.endswith("bias")]
        groups = [{"params": others}, {"params": biases, "lr": BIAS_RATE * options.rate}]
        train(
            net,
            torch.optim.SGD(groups, options.rate, MOMENTUM, weight_decay=WEIGHT_DECAY, fused=True),
            Schedule(job.epochs or EPOCHS, sampler.steps, cosine_decay(WARM_UP / EPOCHS)),
            job,
            batches=sampler,
            load=load,
            loss=loss,
            longest_gradient=LONGEST_GRADIENT,
        )
        self.keep("transreid", encoder, backbone, job)
