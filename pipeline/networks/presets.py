"""The presets, and what identifies a network's outputs."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pipeline.errors import SameviewError
from pipeline.storage.files import fingerprint

BACKBONE_SIZE = 256
GRID = 16
DIMENSIONS = {"superpoint": 256, "aliked": 128}
MAX_SIZE = 1536
MAX_POINTS = 2048


@dataclass(frozen=True)
class Network:
    """Everything that a network's outputs depend on, and nothing else: no path, and no device."""

    name: str
    weights: str = ""  # the tensors' fingerprint
    options: dict[str, int] = field(default_factory=dict)
    reads: str = ""  # for a matcher, the key of the network whose points it matches

    @property
    def key(self) -> str:
        return f"{self.name}-{fingerprint(asdict(self))}"


@dataclass(frozen=True)
class Preset:
    detector: str | None  # None: the backbone's grid gives the points
    matcher: str
    size: int
    layers: int
    points: int = 256
    k: int = 32


PRESETS = {
    "paper": Preset("superpoint", "lightglue_superpoint", size=1024, layers=9),
    "aliked": Preset("aliked", "lightglue_aliked", size=256, layers=5),
    "dense": Preset(None, "nearest", size=BACKBONE_SIZE, layers=0),
}


@dataclass(frozen=True)
class Networks:
    """The networks behind a cache's entries, or behind a model."""

    preset: str
    backbone: Network
    detector: Network | None
    matcher: Network | None = None

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Networks":
        parts = {name: fields[name] and Network(**fields[name]) for name in ("backbone", "detector", "matcher")}
        return cls(fields["preset"], **parts)

    @property
    def extractors(self) -> list[Network]:
        return [self.backbone, self.detector] if self.detector else [self.backbone]

    @property
    def every(self) -> list[Network]:
        return [*self.extractors, self.matcher] if self.matcher else self.extractors

    @property
    def points(self) -> int:
        return self.detector.options["points"] if self.detector else GRID * GRID


def detector_options(preset: str, size: int | None, points: int | None) -> dict[str, int]:
    chosen = PRESETS[preset]
    if not chosen.detector and (size or points):
        raise SameviewError("The dense preset has a fixed 16×16 grid. Leave out --size and --points.")
    size, points = size or chosen.size, points or chosen.points
    if size % 32 or not 64 <= size <= MAX_SIZE:
        raise SameviewError(f"--size is {size}. Give a multiple of 32 from 64 to {MAX_SIZE}.")
    if not 8 <= points <= MAX_POINTS:
        raise SameviewError(f"--points is {points}. Give a number from 8 to {MAX_POINTS}.")
    return {"size": size, "points": points}


def matcher_options(networks: Networks, layers: int | None, k: int | None) -> dict[str, int]:
    chosen = PRESETS[networks.preset]
    if layers and not (chosen.layers and layers <= 9):
        raise SameviewError(f"--layers is {layers}. LightGlue has 1 to 9, and the dense preset has none.")
    if k and k > networks.points:
        raise SameviewError(f"--k is {k}, but an image has {networks.points} points. Lower it.")
    return {
        "layers": layers or chosen.layers,
        "k": k or min(chosen.k, networks.points),
        "points": networks.points,
    }
