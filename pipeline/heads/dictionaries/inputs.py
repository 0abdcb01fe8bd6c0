"""The vector that stands for an image."""

import numpy as np

from pipeline.datasets.images import THUMBNAIL
from pipeline.heads.vectors import centre_prior, signed_root, unit
from pipeline.networks.entry import GRID
from pipeline.networks.features import Read, cells

SIDE = 32  # of the image input
TEXTURE_WEIGHT = 0.4  # of the grid's mid-level features, beside the pooled ones


def image_vectors(features: Read, images: np.ndarray, source: str) -> np.ndarray:
    """(..., d) for image numbers of any shape: a small colour image, or the backbone's features."""
    if source == "image":
        shrink = THUMBNAIL // SIDE
        blocks = features("thumbnail", images).reshape(*images.shape, SIDE, shrink, SIDE, shrink, 3)
        return blocks.mean((-4, -2), dtype="f4").reshape(*images.shape, -1) / 255
    pooled = unit(signed_root(features("pooled", images)))
    texture = unit(centre_prior(cells(GRID)) ** 2 @ features("grid", images))
    return np.concatenate([pooled, TEXTURE_WEIGHT * texture], -1)
