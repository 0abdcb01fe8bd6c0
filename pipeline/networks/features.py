"""Images to feature records, and two of those to a pair record. Every stage computes through here."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np
from PIL import Image

from pipeline.datasets.images import THUMBNAIL, square
from pipeline.networks.presets import BACKBONE_SIZE, DIMENSIONS, GRID, Network, Networks

Arrays = dict[str, np.ndarray]
Read = Callable[[str, np.ndarray], np.ndarray]  # a column's rows, for an index of any shape

BACKBONE_COLUMNS = ("pooled", "grid", "thumbnail", "size")
GRID_SCALE = 256  # unit vectors of 128 values, stored as int8
PAIR_TYPES = {
    "descriptors": "f2",
    "positions": "f4",
    "indices": "i2",
    "scores": "f2",
    "matches": "i2",
    "match_scores": "f2",
}


class Engine(Protocol):
    def run(self, network: Network, *inputs: np.ndarray) -> list[np.ndarray]: ...


def stack(records: Iterable[Arrays], join: Callable[..., np.ndarray] = np.concatenate) -> Arrays:
    records = list(records)
    return {name: join([record[name] for record in records]) for name in records[0]}


def cells(side: int) -> np.ndarray:
    """(side², 2) centres of a square grid, row by row."""
    return (np.indices((side, side), "f4")[::-1].reshape(2, -1).T + 0.5) * (2 / side) - 1


def record_bytes(network: Network) -> int:
    """What one entry takes on disk."""
    points = network.options.get("points", 0)
    if network.reads:
        return 2 * network.options["k"] * (2 * (256 if network.weights else 128) + 12) + 4 * points + 40
    if points:
        return points * (2 * DIMENSIONS[network.name] + 12) + 16
    return 2 * 2048 + GRID * GRID * 128 + 3 * THUMBNAIL**2 + 24


def prepare(network: Network, image: Image.Image) -> Arrays:
    """All that a network needs of an image, so that a batch holds no full-size photo."""
    side = network.options.get("size", BACKBONE_SIZE)
    pixels = square(image.convert("L") if network.name == "superpoint" else image, side)
    prepared = {"pixels": pixels, "size": np.array(image.size, "i4")}
    return prepared | {"thumbnail": square(image, THUMBNAIL)} if network.name == "resnet" else prepared


def describe(engine: Engine, network: Network, prepared: Sequence[Arrays]) -> Arrays:
    given = stack(prepared, np.stack)
    outputs = engine.run(network, given.pop("pixels"))
    if network.name == "resnet":
        grid = (outputs[1] * GRID_SCALE).round().clip(-127, 127).astype("i1")
        return given | {"pooled": outputs[0].astype("f2"), "grid": grid}
    keypoints, scores, descriptors = outputs
    real = scores[..., None] > 0
    keypoints = (keypoints + 0.5) * (given["size"][:, None] / network.options["size"]) - 0.5
    return {
        "keypoints": np.where(real, keypoints, 0).astype("f4"),
        "scores": scores.astype("f4"),
        "descriptors": np.where(real, descriptors, 0).astype("f2"),
    }


class Features:
    """Reads images' columns, and makes every preset's look alike. Adds `positions`, in [-1, 1]."""

    def __init__(self, networks: Networks, backbone: Read, detector: Read | None = None) -> None:
        self.networks, self.backbone, self.detector = networks, backbone, detector

    def __call__(self, column: str, images: np.ndarray) -> np.ndarray:
        if column == "grid":
            return self.backbone(column, images) * np.float32(1 / GRID_SCALE)
        if column in BACKBONE_COLUMNS:
            return self.backbone(column, images)
        if self.detector and self.networks.detector:
            if column != "positions":
                return self.detector(column, images)
            # As LightGlue normalises: by the size of the image that the detector saw.
            share = (self.detector("keypoints", images) + 0.5) / self.backbone("size", images)[..., None, :]
            return (2 * share - 1 - 1 / self.networks.detector.options["size"]).astype("f4")
        if column == "descriptors":
            return self("grid", images)
        centres = cells(GRID)
        values = {"positions": centres, "scores": np.exp(-(centres**2).sum(1))}[column]
        return np.broadcast_to(values, (*np.shape(images), *values.shape))


def match(engine: Engine, features: Features, pairs: np.ndarray) -> Arrays:
    """The pair records of (n, 2) image numbers."""
    matcher = features.networks.matcher
    assert matcher
    inputs = (
        features("descriptors", pairs).astype("f4"),
        features("positions", pairs),
        features("scores", pairs) > 0,
    )
    outputs = engine.run(matcher, *inputs)
    return {name: output.astype(dtype) for (name, dtype), output in zip(PAIR_TYPES.items(), outputs)}


def in_memory(arrays: Arrays) -> Read:
    return lambda column, index: arrays[column][index]
