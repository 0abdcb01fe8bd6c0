"""The presets, and what identifies a network's outputs."""

from collections.abc import Sequence
from dataclasses import InitVar, asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from pipeline.errors import SameviewError
from pipeline.networks.entry import GRID, Arrays, Backbone, Column, Detector, Encoder, Entry, Matcher, Options
from pipeline.networks.table import NETWORKS
from pipeline.storage.files import fingerprint

T = TypeVar("T")

MAX_SIZE = 1536
MAX_POINTS = 2048


@dataclass(frozen=True)
class Preset:
    """Names from the table of networks, and the matcher's defaults."""

    backbone: str
    detector: str | None  # None: the backbone's grid gives the points
    matcher: str
    layers: int = 0
    k: int = 32


PRESETS = {
    "paper": Preset("resnet", "superpoint", "lightglue_superpoint", layers=9),
    "aliked": Preset("resnet", "aliked", "lightglue_aliked", layers=5),
    "dense": Preset("resnet", None, "nearest"),
    "fast": Preset("resnet18", None, "nearest"),
}


def _known(table: dict[str, T], name: str) -> T:
    if name not in table:
        raise SameviewError(f"This release knows {', '.join(table)}, but not {name}. Upgrade sameview.")
    return table[name]


@dataclass(frozen=True)
class Network:
    """Everything that a network's outputs depend on, and nothing else: no path, and no device.

    The fields are what caches and model files record. A version above 1 and the fingerprint of learned arrays are
    among the options. The arrays themselves are no field, since the model file has them already.
    """

    name: str
    weights: str = ""  # the pretrained tensors' fingerprint
    options: Options = field(default_factory=dict)
    reads: str = ""  # for a matcher, the key of the network whose points it matches
    arrays: InitVar[Arrays | None] = None

    def __post_init__(self, arrays: Arrays | None) -> None:
        object.__setattr__(self, "arrays", arrays)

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


@dataclass(frozen=True)
class Networks:
    """The networks behind a cache's entries, or behind a model.

    `others` are further image networks, such as a head's own encoder. They are computed and read with the rest, but
    are no field: they name no run, and whoever made them makes them again.
    """

    preset: str
    backbone: Network
    detector: Network | None
    matcher: Network | None = None
    others: InitVar[Sequence[Network]] = ()

    def __post_init__(self, others: Sequence[Network]) -> None:
        object.__setattr__(self, "others", tuple(others))

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Networks":
        detector, matcher = (fields[role] and Network(**fields[role]) for role in ("detector", "matcher"))
        return cls(fields["preset"], Network(**fields["backbone"]), detector, matcher)

    @classmethod
    def only(cls, *extractors: Network) -> "Networks":
        """These image networks, with no preset and no matcher."""
        return cls("", extractors[-1], None, others=extractors[:-1])

    def plus(self, *extractors: Network) -> "Networks":
        return replace(self, others=(*self.others, *extractors))  # type: ignore[attr-defined]

    @property
    def extractors(self) -> list[Network]:
        """The networks that take images. The last gives the points."""
        return [*self.others, self.backbone, *([self.detector] if self.detector else [])]  # type: ignore[attr-defined]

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
