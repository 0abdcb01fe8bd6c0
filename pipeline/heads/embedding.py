"""The heads whose score is the cosine of one vector for each image, so that a matrix product scores a gallery."""

from collections.abc import Callable

import numpy as np

from pipeline.heads.base import Head
from pipeline.networks.features import Read


def _from_encoder(head: Head, features: Read, images: np.ndarray) -> np.ndarray:
    return features("embedding", images).astype("f4")


def _from_layer(head: Head, features: Read, images: np.ndarray) -> np.ndarray:
    return features("pooled", images) @ head.arrays["weight"] + head.arrays["bias"]


# By the head's name: (n, d) vectors of n image numbers.
EMBEDDINGS: dict[str, Callable[[Head, Read, np.ndarray], np.ndarray]] = {
    "bot": _from_layer,
    "bot-full": _from_encoder,
    "transreid": _from_encoder,
}
