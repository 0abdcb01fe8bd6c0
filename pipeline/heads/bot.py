"""Bag of Tricks (Luo et al., 2019) on the cached features: BNNeck, identity loss and triplet loss."""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from pipeline.heads.base import Head, Job, Pairs
from pipeline.heads.training import Schedule, Sing, cosine_decay, train
from pipeline.heads.vectors import cosine

WIDTH = 512
VEHICLES, EACH = 16, 4  # in a batch
MARGIN = 0.3
SMOOTHING = 0.1


class BagOfTricks(Head):
    remark = "has a frozen backbone: one linear layer stands in for fine-tuning it"

    def fit(self, pairs: Pairs, val: Pairs, job: Job) -> None:
        images = np.unique(pairs.images)
        vehicles = np.unique(pairs.labels["vehicle"][images], return_inverse=True)[1]
        groups = np.split(images[np.argsort(vehicles, kind="stable")], np.cumsum(np.bincount(vehicles))[:-1])
        torch.manual_seed(job.seed)
        embed, neck = nn.Linear(2048, WIDTH, bias=False), nn.BatchNorm1d(WIDTH)
        classify = nn.Linear(WIDTH, len(groups), bias=False)
        nn.init.orthogonal_(embed.weight)
        nn.init.normal_(classify.weight, std=0.001)
        neck.bias.requires_grad_(False)
        net = nn.Sequential(embed, neck, classify).to(self.device)
        steps = -(-len(groups) // VEHICLES)

        def batches(rng: np.random.Generator) -> list[np.ndarray]:
            chosen = [(np.resize(rng.permutation(groups[v]), EACH), [v] * EACH) for v in rng.permutation(len(groups))]
            return np.array_split(np.array(chosen), steps)

        def loss(pooled: Tensor, identity: Tensor) -> Tensor:
            before = embed(pooled.float()).float()
            distance, same = torch.cdist(before, before), identity[:, None] == identity
            hardest = (distance * same).amax(1) - distance.masked_fill(same, 1e4).amin(1)
            return F.relu(hardest + MARGIN).mean() + F.cross_entropy(
                classify(neck(before)), identity, label_smoothing=SMOOTHING
            )

        @torch.no_grad()
        def validate() -> float:
            origin = neck(torch.zeros(1, WIDTH, device=self.device))
            self.arrays = {
                "weight": (neck(embed.weight.T) - origin).cpu().numpy(),
                "bias": origin.cpu().numpy(),
            }
            return 1 - roc_auc_score(val.same, val.map(self.score))

        schedule = Schedule(job.epochs or int(np.clip(10_000 // steps, 5, 40)), steps, cosine_decay(), patience=10)
        train(
            net,
            Sing(net.parameters(), lr=1e-3, weight_decay=4e-4),
            schedule,
            job,
            batches=batches,
            load=lambda b, rng: [pairs.features("pooled", b[:, 0].ravel()), b[:, 1].ravel()],
            loss=loss,
            validate=validate,
        )
        validate()

    def score(self, pairs: Pairs) -> np.ndarray:
        return cosine(pairs.image("pooled") @ self.arrays["weight"] + self.arrays["bias"])
