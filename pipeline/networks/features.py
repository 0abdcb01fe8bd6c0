"""Images to feature records, and two of those to a pair record. Every stage computes through here."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np
from PIL import Image

from pipeline.datasets.images import THUMBNAIL, square
from pipeline.errors import SameviewError
from pipeline.networks.entry import GIVEN_WIDTH, GRID, Arrays
from pipeline.networks.maps import grid_of_vector
from pipeline.networks.presets import Network, Networks

Read = Callable[[str, np.ndarray], np.ndarray]  # a column's rows, for an index of any shape

KEY_BYTES = {"image": 16, "pair": 40}


class Engine(Protocol):
    def run(self, network: Network, *inputs: np.ndarray) -> list[np.ndarray]: ...


def stack(records: Iterable[Arrays], join: Callable[..., np.ndarray] = np.concatenate) -> Arrays:
    records = list(records)
    return {name: join([record[name] for record in records]) for name in records[0]}


def cells(side: int) -> np.ndarray:
    """(side², 2) centres of a square grid, row by row."""
    return (np.indices((side, side), "f4")[::-1].reshape(2, -1).T + 0.5) * (2 / side) - 1


def cell_scores() -> np.ndarray:
    """(GRID²,) scores of the cells as points, highest in the middle."""
    return np.exp(-(cells(GRID) ** 2).sum(1))


def record_bytes(network: Network) -> int:
    """What one entry takes on disk."""
    key_bytes = KEY_BYTES["pair" if network.takes_pairs else "image"]
    return key_bytes + sum(column.size for column in network.columns.values())


def prepare(network: Network, image: Image.Image, size: tuple[int, int] | None = None) -> Arrays:
    """All that a network needs of an image, so that a batch holds no full-size photo. `size` is a draft's true one."""
    prepared = {"pixels": network.encoder.pixels(image, network.options), "size": np.array(size or image.size, "i4")}
    return prepared | {"thumbnail": square(image, THUMBNAIL)} if network.encoder.thumbnail else prepared


def _named(network: Network, expected: dict[str, tuple[int, ...]], outputs: Sequence[np.ndarray]) -> Arrays:
    """The module's outputs by name, if they are what its entry declares."""
    shapes, declared = [output.shape[1:] for output in outputs], list(expected.values())
    if shapes != declared:
        raise SameviewError(f"{network.name} gives the shapes {shapes}, but its entry declares {declared}.")
    return _finite(network, dict(zip(expected, outputs)))


def _finite(network: Network, arrays: Arrays) -> Arrays:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise SameviewError(
                f"{network.name} gave values of `{name}` that are not finite, and none were kept. Check its weights, "
                "or give --device cpu if this was on a GPU."
            )
    return arrays


def _packed(network: Network, values: Arrays) -> Arrays:
    with np.errstate(over="ignore"):  # what outgrows float16 is refused next
        return _finite(network, {name: column.pack(values[name]) for name, column in network.columns.items()})


def describe(engine: Engine, network: Network, prepared: Sequence[Arrays]) -> Arrays:
    """The records of some prepared images."""
    given, entry = stack(prepared, np.stack), network.encoder
    outputs = _named(network, entry.output_shapes(network.options), engine.run(network, given["pixels"]))
    return _packed(network, given | entry.finish(outputs, given["size"], network.options))


class Features:
    """Reads each column from the network that has it, or from the last of several. `reads` go with the extractors.

    Every preset's look alike: with no detector, the grid's cells are the points. Adds `positions`, in [-1, 1].
    """

    def __init__(self, networks: Networks, *reads: Read) -> None:
        self.networks, self.reads = networks, reads
        self._sources = {
            name: (network, read) for network, read in zip(networks.extractors, reads) for name in network.columns
        }

    def __call__(self, column: str, images: np.ndarray) -> np.ndarray:
        if column in self._sources:
            network, read = self._sources[column]
            return network.columns[column].unpack(read(column, images))
        if column == "positions" and "keypoints" in self._sources:
            # As LightGlue normalises: by the size of the image that the detector saw.
            share = (self("keypoints", images) + 0.5) / self("size", images)[..., None, :]
            return (2 * share - 1 - 1 / self._sources["keypoints"][0].side).astype("f4")
        if column == "grid" and "pooled" in self._sources:  # the backbone has no map
            return grid_of_vector(self("pooled", images), GRID, GIVEN_WIDTH)
        if column == "descriptors":
            return self("grid", images)
        if column not in ("positions", "scores"):
            names = " or ".join(network.name for network in self.networks.extractors)
            raise SameviewError(f"`{column}` does not come from {names}. Choose another preset or head.")
        values = cells(GRID) if column == "positions" else cell_scores()
        return np.broadcast_to(values, (*np.shape(images), *values.shape))


def match(engine: Engine, features: Features, pairs: np.ndarray) -> Arrays:
    """The pair records of (n, 2) image numbers."""
    matcher = features.networks.matcher
    assert matcher
    descriptors, valid = features("descriptors", pairs).astype("f4"), features("scores", pairs) > 0
    outputs = engine.run(matcher, descriptors, features("positions", pairs), valid)
    shapes = {name: column.shape for name, column in matcher.columns.items()}
    return _packed(matcher, _named(matcher, shapes, outputs))


def in_memory(arrays: Arrays) -> Read:
    return lambda column, index: arrays[column][index]
