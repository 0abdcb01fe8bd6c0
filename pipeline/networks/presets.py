"""The presets, and what identifies a network's outputs."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from pipeline.errors import SameviewError
from pipeline.networks.entry import GRID, Arrays, Backbone, Column, Detector, Encoder, Entry, Matcher, Options
from pipeline.networks.table import NETWORKS
from pipeline.storage.files import fingerprint

MAX_SIZE = 1536
MAX_POINTS = 2048
FLOAT32, INT8 = "float32", "int8"


@dataclass(frozen=True)
class Preset:
    """Names from the table of networks, and the matcher's defaults."""

    backbone: str
    detector: str | None  # None: the backbone's grid gives the points
    matcher: str
    layers: int = 0
    k: int = 32
    int8: bool = False  # whether it takes that shortcut unless told otherwise


PRESETS = {
    "paper": Preset("resnet", "superpoint", "lightglue_superpoint", layers=9),
    "aliked": Preset("resnet", "aliked", "lightglue_aliked", layers=5, int8=True),
    "dense": Preset("resnet", None, "nearest"),
    "fast": Preset("resnet18", None, "nearest"),
}


def _known[T](table: dict[str, T], name: str) -> T:
    if name not in table:
        raise SameviewError(f"This release knows {', '.join(table)}, but not {name}. Upgrade sameview.")
    return table[name]


@dataclass(frozen=True)
class Network:
    """Everything that a network's outputs depend on, and nothing else: no path, and no device.

    The fields are what caches and model files record. A version above 1 and the fingerprint of learned arrays are
    among the options.
    """

    name: str
    weights: str = ""  # the pretrained tensors' fingerprint
    options: Options = field(default_factory=dict)
    reads: str = ""  # for a matcher, the key of the network whose points it matches

    @property
    def arrays(self) -> Arrays:
        """What a head learned for it. Only a `LearnedNetwork` has any."""
        return {}

    @property
    def takes_pairs(self) -> bool:
        return bool(self.reads)

    @property
    def in_int8(self) -> bool:
        return self.options.get("precision") == INT8

    def at(self, precision: str) -> "Network":
        """float32 is left out of the options, as it is from every key of format 1."""
        others = {name: value for name, value in self.options.items() if name != "precision"}
        return replace(self, options=others | {"precision": INT8} if precision == INT8 else others)

    @cached_property
    def key(self) -> str:
        return f"{self.name}-{fingerprint(asdict(self))}"

    @property
    def entry(self) -> Entry:
        return _known(NETWORKS, self.name)

    @property
    def encoder(self) -> Encoder:
        """The entry of a network that takes images."""
        assert isinstance(self.entry, Encoder), f"{self.name} takes no image"
        return self.entry

    @property
    def side(self) -> int:
        return self.encoder.side(self.options)

    @cached_property
    def columns(self) -> dict[str, Column]:
        if not isinstance(self.entry, Matcher):
            return self.encoder.columns(self.options)
        points = _known(NETWORKS, self.reads.rpartition("-")[0])
        assert isinstance(points, Backbone | Detector)
        return self.entry.columns(self.options, points.width)


class LearnedNetwork(Network):
    """A network with its learned arrays. They are no field, since a model file keeps them apart from its JSON."""

    def __init__(self, network: Network, arrays: Arrays) -> None:
        super().__init__(**asdict(network))
        self._arrays = arrays

    @property
    def arrays(self) -> Arrays:
        return self._arrays


@dataclass(frozen=True)
class Networks:
    """The networks behind a cache's entries, or behind a model."""

    preset: str
    backbone: Network
    detector: Network | None
    matcher: Network | None = None

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Networks":
        detector, matcher = (fields[role] and Network(**fields[role]) for role in ("detector", "matcher"))
        return cls(fields["preset"], Network(**fields["backbone"]), detector, matcher)

    @classmethod
    def only(cls, encoder: Network) -> "Networks":
        """One image network, with no preset and no matcher."""
        return cls("", encoder, None)

    @property
    def extractors(self) -> list[Network]:
        """The networks that take images. The last gives the points."""
        return [self.backbone, self.detector] if self.detector else [self.backbone]

    @property
    def every(self) -> list[Network]:
        return [*self.extractors, self.matcher] if self.matcher else self.extractors

    @property
    def points_column(self) -> str:
        """The column that decides which points a matcher is given."""
        return "keypoints" if self.detector else "grid"

    @property
    def points(self) -> int:
        return self.detector.options["points"] if self.detector else GRID * GRID


def detector_options(preset: str, size: int | None, points: int | None) -> Options:
    name = _known(PRESETS, preset).detector
    if not name:
        if size or points:
            raise SameviewError(f"The {preset} preset has a fixed {GRID}×{GRID} grid. Leave out --size and --points.")
        return {}
    defaults = NETWORKS[name].defaults
    size, points = size or defaults["size"], points or defaults["points"]
    if size % 32 or not 64 <= size <= MAX_SIZE:
        raise SameviewError(f"--size is {size}. Give a multiple of 32 from 64 to {MAX_SIZE}.")
    if not 8 <= points <= MAX_POINTS:
        raise SameviewError(f"--points is {points}. Give a number from 8 to {MAX_POINTS}.")
    return defaults | {"size": size, "points": points}


def matcher_options(networks: Networks, layers: int | None, k: int | None) -> Options:
    chosen = _known(PRESETS, networks.preset)
    matcher = NETWORKS[chosen.matcher]
    assert isinstance(matcher, Matcher)
    if layers and layers > matcher.layers:
        allowed = f"1 to {matcher.layers}" if matcher.layers else "none"
        raise SameviewError(f"--layers is {layers}, but the {networks.preset} preset has {allowed}.")
    if k and k > networks.points:
        raise SameviewError(f"--k is {k}, but an image has {networks.points} points. Lower it.")
    return {
        "layers": layers or chosen.layers,
        "k": k or min(chosen.k, networks.points),
        "points": networks.points,
    }
