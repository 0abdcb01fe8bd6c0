"""What the three rivals share: a pretrained backbone to start from, and an encoder to leave behind."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import SameviewError, log
from pipeline.heads.base import EmbeddingHead, Head, Job
from pipeline.heads.rivals.images import Loader
from pipeline.networks import vision, weights
from pipeline.networks.features import Read
from pipeline.networks.loading import learned_arrays
from pipeline.storage.model_file import MAX_MODEL_BYTES

SIZES = range(32, 513)
AFFORDABLE_SIZE = 128


class Rival(Head):
    """Its options include `backbone` and `size`."""

    reads_images = True
    takes_epochs = True

    def start(self, job: Job) -> tuple[vision.VisionModel, Loader]:
        size = self.options.size
        if size not in SIZES:
            raise SameviewError(f"The option size is {size}. Give {SIZES[0]} to {SIZES[-1]} pixels.")
        if self.device == "cpu" and size > AFFORDABLE_SIZE:
            log.warning("On a CPU this may take hours, and much memory. See docs/rivals.md for affordable settings.")
        backbone = vision.pretrained(self.options.backbone, size, job.weights)
        if 2 * sum(tensor.numel() for tensor in backbone.parameters()) > 0.9 * MAX_MODEL_BYTES:
            raise SameviewError(f"{self.options.backbone} would not fit in a model file. Give a smaller backbone.")
        assert job.read_image
        torch.manual_seed(job.seed)
        return backbone, Loader(job.read_image, size)

    @torch.no_grad()
    def keep(self, name: str, encoder: nn.Module, backbone: vision.VisionModel, job: Job) -> None:
        """Matrices are kept as float16. Every score, the report's included, comes from what is kept."""
        size = self.options.size
        shapes = [list(output.shape[1:]) for output in encoder.cpu()(torch.zeros(1, size, size, 3))]
        arrays = {key: x.astype("f2") if x.ndim > 1 else x for key, x in learned_arrays(encoder, {}).items()}
        options = {"size": size, "backbone": backbone.settings, "shapes": shapes}
        self.encoder = weights.network(name, job.weights, options, arrays)


class EmbeddingRival(Rival, EmbeddingHead):
    def embed(self, features: Read, images: np.ndarray) -> np.ndarray:
        return features("embedding", images).astype("f4")


def classifier(width: int, vehicles: int) -> nn.Linear:
    linear = nn.Linear(width, vehicles, bias=False)
    nn.init.normal_(linear.weight, std=0.001)
    return linear


def batch_hard_triplet(margin: float | None) -> Callable[[Tensor, Tensor], Tensor]:
    """The loss of (features, vehicles), by Euclidean distance. With no margin, it is the soft-margin form."""
    distances, losses, miners, reducers = (
        vision.extra(f"pytorch_metric_learning.{part}") for part in ("distances", "losses", "miners", "reducers")
    )
    distance = distances.LpDistance(normalize_embeddings=False)
    hardest = miners.BatchHardMiner(distance=distance)
    triplet = losses.TripletMarginLoss(
        margin or 0.0, smooth_loss=margin is None, distance=distance, reducer=reducers.MeanReducer()
    )
    return lambda features, vehicles: triplet(features, vehicles, hardest(features, vehicles))
