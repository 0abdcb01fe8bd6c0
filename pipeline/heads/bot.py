"""Bag of Tricks (Luo et al., 2019) on the cached features: BNNeck, identity loss and triplet loss."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from pipeline.heads import training
from pipeline.heads.base import EmbeddingHead, Job, Pairs, by_vehicle
from pipeline.networks import rivals
from pipeline.networks.features import Read

WIDTH = 512
VEHICLES, IMAGES_EACH = 16, 4  # in a batch
MARGIN = 0.3
SMOOTHING = 0.1
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 4e-4
PATIENCE = 10  # epochs


def _batch_hard_triplet_loss(embeddings: Tensor, identities: Tensor) -> Tensor:
    """The rivals take theirs from the `vision` extra, which this head does without."""
    distances, same = torch.cdist(embeddings, embeddings), identities[:, None] == identities
    farthest_positive = (distances * same).amax(1)
    nearest_negative = distances.masked_fill(same, 1e4).amin(1)
    return F.relu(farthest_positive - nearest_negative + MARGIN).mean()


class FrozenBagOfTricks(EmbeddingHead):
    takes_epochs = True
    remark = "has a frozen backbone: one linear layer stands in for fine-tuning it"

    def fit(self, train: Pairs, val: Pairs, job: Job) -> None:
        trained_on = np.unique(train.images)
        images_of = by_vehicle(trained_on, train.labels["vehicle"][trained_on])
        torch.manual_seed(job.seed)
        embed = nn.Linear(train[:1].image("pooled").shape[-1], WIDTH, bias=False)
        neck, classify = rivals.neck(WIDTH), nn.Linear(WIDTH, len(images_of), bias=False)
        nn.init.orthogonal_(embed.weight)
        nn.init.normal_(classify.weight, std=0.001)
        with training.enough_memory(self.device):
            net = nn.Sequential(embed, neck, classify).to(self.device)
        steps = math.ceil(len(images_of) / VEHICLES)
        epochs = job.epochs or min(max(10_000 // steps, 5), 40)

        def batches(rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
            """Each batch's vehicles, and (vehicles, IMAGES_EACH) of their images, with repeats if there are few."""
            vehicles = rng.permutation(len(images_of))
            images = np.array([np.resize(rng.permutation(images_of[vehicle]), IMAGES_EACH) for vehicle in vehicles])
            return list(zip(np.array_split(vehicles, steps), np.array_split(images, steps)))

        def load(batch: tuple[np.ndarray, np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
            vehicles, images = batch
            return [train.features("pooled", images.ravel()), vehicles.repeat(IMAGES_EACH)]

        def loss(pooled: Tensor, identities: Tensor) -> Tensor:
            embeddings = embed(pooled.float()).float()
            identity_loss = F.cross_entropy(classify(neck(embeddings)), identities, label_smoothing=SMOOTHING)
            return _batch_hard_triplet_loss(embeddings, identities) + identity_loss

        @torch.no_grad()
        def keep_as_one_layer() -> None:
            """Outside training the neck is affine, so that it folds into the embedding."""
            bias = neck(torch.zeros(1, WIDTH, device=self.device))
            self.arrays = {"weight": (neck(embed.weight.T) - bias).cpu().numpy(), "bias": bias.cpu().numpy()}

        def validate() -> float:
            keep_as_one_layer()
            return 1 - roc_auc_score(val.same, val.map(self.score))

        optimizer = training.Sing(net.parameters(), LEARNING_RATE, WEIGHT_DECAY)
        schedule = training.Schedule(epochs, steps, training.cosine_decay(), PATIENCE)
        training.train(net, optimizer, schedule, job, batches=batches, load=load, loss=loss, validate=validate)
        keep_as_one_layer()

    def embed(self, features: Read, images: np.ndarray) -> np.ndarray:
        return features("pooled", images) @ self.arrays["weight"] + self.arrays["bias"]
