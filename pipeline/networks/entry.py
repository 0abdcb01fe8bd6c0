"""What the table says of a network. Its class is its role: an encoder, a backbone, a detector or a matcher."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from pipeline.datasets.images import THUMBNAIL, square
from pipeline.networks.maps import grid_of_map

Arrays = dict[str, np.ndarray]
Options = dict[str, Any]  # plain JSON values, all of which enter the cache key
Module = Any  # a torch.nn.Module

GRID = 16
GIVEN_WIDTH = 128  # of the grid of a backbone that the user gives
GRID_SCALE = 256  # unit vectors of about 128 values, stored as int8
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
PAIR_TYPES = {
    "descriptors": "f2",
    "positions": "f4",
    "indices": "i2",
    "scores": "f2",
    "matches": "i2",
    "match_scores": "f2",
}


@dataclass(frozen=True)
class Column:
    """One item's array, as the cache stores it."""

    dtype: str
    shape: tuple[int, ...]
    scale: int = 0  # if given, values are stored times this, rounded to an integer dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def pack(self, values: np.ndarray) -> np.ndarray:
        if self.scale:
            top = np.iinfo(self.dtype).max
            values = (values * self.scale).round().clip(-top, top)
        return values.astype(self.dtype)

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        return stored * np.float32(1 / self.scale) if self.scale else stored


@dataclass(frozen=True)
class Source:
    """Where pretrained weights are, and how a file's names become the module's."""

    stem: str  # in a --weights folder, with .pth or .safetensors
    repository: str  # on the hub
    file: str = "model.safetensors"
    elsewhere: str = ""  # the authors' own page, which has the .pth
    renames: Sequence[tuple[str, str]] = ()  # (pattern, replacement), in order
    unused: str = ""  # a pattern for the renamed tensors that the module does not load
    convert: Callable[[dict[str, Any]], dict[str, Any]] = dict  # for what renaming cannot do
    revision: str = "main"  # a commit, where one is known, so that every machine gets the same weights
    notice: str = ""  # told when a file is first used

    @property
    def page(self) -> str:
        """Where a user gets the file."""
        return self.elsewhere or f"https://huggingface.co/{self.repository}"


@dataclass(frozen=True)
class Int8:
    """A network's form in 8-bit integers. Only a CPU's compiled graph takes it: torch is quicker without."""

    convert: Callable[[Module], Module]
    measured_on: str  # the fingerprint of the weights whose accuracy it is known to keep


@dataclass(frozen=True, kw_only=True)
class Entry:
    """`build` and `assemble` import torch when they are called, and not before."""

    name: str  # in lower case, with digits and underscores
    build: Callable[[Options], Module]  # the module that `source` is loaded into, if there is one
    assemble: Callable[[Module, Options], Module] = lambda loaded, options: loaded  # what runs, made from that
    source: Source | None = None
    learned: bool = False  # whether a model file's arrays give parameters, or differences from the pretrained ones
    half: bool = True  # whether a GPU may run it in float16
    int8: Int8 | None = None
    exported: bool = False  # whether it is ONNX already. Its module, given a number of threads, then runs on arrays
    version: int = 1  # raise it whenever the same weights and options come to give other outputs

    @property
    def defaults(self) -> Options:
        return {}

    def items_a_minute(self, options: Options) -> float:
        """On one slow core, roughly. It sets the size of a shard, which is what an interruption can lose."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Encoder(Entry):
    """Any network of one image. Its module takes (B, S, S, 3) uint8, or (B, S, S) if grey, and returns a tuple."""

    size: int  # S, unless an option `size` gives another. The whole image is stretched to that square
    grey: bool = False
    draft: bool = False  # whether a large JPEG may be decoded at a half, a quarter or an eighth, down to S
    outputs: Callable[[Options], dict[str, Column]] = lambda options: {}  # in the module's order
    thumbnail: bool = True  # whether `thumbnail` and the image's own `size` are stored with them
    pixels_a_minute: int = 2**23

    def side(self, options: Options) -> int:
        return options.get("size", self.size)

    def pixels(self, image: Image.Image, options: Options) -> np.ndarray:
        return square(image.convert("L") if self.grey else image, self.side(options))

    def output_columns(self, options: Options) -> dict[str, Column]:
        return self.outputs(options)

    def output_shapes(self, options: Options) -> dict[str, tuple[int, ...]]:
        """Of what the module returns, which `finish` makes into the columns."""
        return {name: column.shape for name, column in self.output_columns(options).items()}

    def columns(self, options: Options) -> dict[str, Column]:
        of_image = {"size": Column("i4", (2,)), "thumbnail": Column("u1", (THUMBNAIL, THUMBNAIL, 3))}
        return (of_image if self.thumbnail else {}) | self.output_columns(options)

    def finish(self, outputs: Arrays, sizes: np.ndarray, options: Options) -> Arrays:
        """The values to store, from the module's outputs and the images' own (B, 2) widths and heights."""
        return outputs

    def items_a_minute(self, options: Options) -> float:
        return self.pixels_a_minute / self.side(options) ** 2


@dataclass(frozen=True, kw_only=True)
class Backbone(Encoder):
    """Returns pooled features (B, pooled), and unit vectors (B, GRID², width) for a grid's cells, row by row."""

    pooled: int
    width: int

    def output_columns(self, options: Options) -> dict[str, Column]:
        # A narrower unit vector has larger values, and so a smaller scale.
        scale = min(GRID_SCALE, max(127, round(GRID_SCALE * math.sqrt(self.width / 128))))
        return {"pooled": Column("f2", (self.pooled,)), "grid": Column("i1", (GRID * GRID, self.width), scale)}


@dataclass(frozen=True, kw_only=True)
class GivenBackbone(Backbone):
    """What `extract --backbone` names. Returns pooled features (B, D), a map (B, C, H, W), or both in that order.

    Its options include those `shapes`, and its images' `frame`, as height and width. `build` is also given its `path`.
    """

    size: int = 0
    pooled: int = 0
    width: int = GIVEN_WIDTH
    half: bool = False  # nothing says that it stays finite in float16

    def side(self, options: Options) -> int:
        return max(options["frame"])

    def pixels(self, image: Image.Image, options: Options) -> np.ndarray:
        height, width = options["frame"]
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))

    def output_shapes(self, options: Options) -> dict[str, tuple[int, ...]]:
        return {"pooled" if len(shape) == 1 else "map": tuple(shape) for shape in options["shapes"]}

    def output_columns(self, options: Options) -> dict[str, Column]:
        grid = super().output_columns(options) if "map" in self.output_shapes(options) else {}
        return grid | {"pooled": Column("f2", (options["shapes"][0][0],))}

    def finish(self, outputs: Arrays, sizes: np.ndarray, options: Options) -> Arrays:
        if (maps := outputs.get("map")) is None:
            return outputs
        return {"pooled": maps.mean((2, 3), "f4"), "grid": grid_of_map(maps, GRID, self.width)} | outputs


@dataclass(frozen=True, kw_only=True)
class Detector(Encoder):
    """Returns keypoints (B, N, 2) as (x, y) in its square, scores (B, N), 0 for padding, and unit (B, N, width)."""

    width: int
    points: int = 256  # N, unless the option `points` gives another
    thumbnail: bool = False
    half: bool = False  # float16 scores tie, and keypoints are lost

    @property
    def defaults(self) -> Options:
        return {"size": self.size, "points": self.points}

    def output_columns(self, options: Options) -> dict[str, Column]:
        points = options["points"]
        return {
            "keypoints": Column("f4", (points, 2)),
            "scores": Column("f4", (points,)),
            "descriptors": Column("f2", (points, self.width)),
        }

    def finish(self, outputs: Arrays, sizes: np.ndarray, options: Options) -> Arrays:
        """Moves keypoints to the original image's pixels, and clears the padding."""
        real = outputs["scores"][..., None] > 0
        keypoints = (outputs["keypoints"] + 0.5) * (sizes[:, None] / self.side(options)) - 0.5
        return outputs | {
            "keypoints": np.where(real, keypoints, 0),
            "descriptors": np.where(real, outputs["descriptors"], 0),
        }


@dataclass(frozen=True, kw_only=True)
class Matcher(Entry):
    """Takes descriptors (B, 2, N, D), positions (B, 2, N, 2) in [-1, 1] and `valid` (B, 2, N). Returns its columns."""

    layers: int = 0  # the most that --layers may ask for
    width: int = 0  # of the descriptors that it returns, or 0 if they are those that it was given
    pairs_a_minute: int = 256  # at 256 points

    def columns(self, options: Options, given_width: int) -> dict[str, Column]:
        k, points = options["k"], options["points"]
        shapes = (2, k, self.width or given_width), (2, k, 2), (2, k), (2, k), (points,), (points,)
        return {name: Column(dtype, shape) for (name, dtype), shape in zip(PAIR_TYPES.items(), shapes)}

    def items_a_minute(self, options: Options) -> float:
        return self.pairs_a_minute * (256 / options["points"]) ** 1.5
