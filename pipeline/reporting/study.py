"""A travel-time study's results, and their text as CSV and JSON. 0 is camera A, and 1 is camera B."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields

from pipeline.datasets.best_crops import best_crops
from pipeline.datasets.sightings import Camera, Track
from pipeline.datasets.times import Clock
from pipeline.reporting.csv_text import csv_text


@dataclass(frozen=True)
class Link:
    """Two tracks that are one vehicle. Times are ISO 8601 or seconds, as they were given, and None without any."""

    track0: str
    track1: str
    time0: str | None
    time1: str | None
    seconds: float | None
    probability: float


@dataclass(frozen=True)
class Interval:
    """A stretch of time. A link belongs to the one in which its vehicle passed A."""

    start: str | None
    end: str | None
    count0: int
    count1: int
    links: int
    median_seconds: float | None
    p15_seconds: float | None
    p85_seconds: float | None
    through_share: float | None  # None where B could have seen none of these vehicles
    through_share_low: float
    through_share_high: float
    expected_wrong: float


@dataclass(frozen=True)
class Study:
    """`pandas.DataFrame` takes `links` and `intervals` as they are. To iterate over a study gives its links."""

    count0: int
    count1: int
    through_share: float | None  # of A's vehicles, those that reach B, from 0 to 1
    through_share_low: float  # of its 95% interval
    through_share_high: float
    expected_wrong: float  # of the links
    expected_missed: float  # vehicles that both cameras saw, and that have no link
    clock_behind_seconds: float | None  # B's clock is at least this far behind A's, if the links show that it is
    calibration: str  # "site", or "model" with too few vehicles to learn from
    model: str
    notes: list[str]
    intervals: list[Interval] = field(repr=False)
    links: list[Link] = field(repr=False)
    near_misses: list[Link] = field(repr=False)  # pairs that were not linked, though they may be one vehicle
    decisions: dict[tuple[str, str], bool] = field(repr=False)  # of the review: whether two tracks are one vehicle
    cameras: tuple[Camera, Camera] = field(repr=False)
    clock: Clock = field(repr=False)
    edges: list[float] = field(repr=False)  # of the intervals, on that clock's axis

    def tracks_by_name(self) -> list[dict[str, Track]]:
        return [{track.name: track for track in camera.tracks} for camera in self.cameras]

    def __iter__(self) -> Iterator[Link]:
        return iter(self.links)

    def __len__(self) -> int:
        return len(self.links)

    def __str__(self) -> str:
        share = "is unknown" if self.through_share is None else f"is {self.through_share:.1%}"
        return (
            f"{len(self.links):,} links between {self.count0:,} tracks at A and {self.count1:,} at B. "
            f"Expect {self.expected_wrong:,.1f} to be wrong, and {self.expected_missed:,.1f} more to be missed. "
            f"The through share {share} (95% interval: {self.through_share_low:.1%} to {self.through_share_high:.1%})."
        )


LINK_COLUMNS = [column.name for column in fields(Link)]
INTERVAL_COLUMNS = [column.name for column in fields(Interval)]
TIME_COLUMNS = ("time0", "time1", "start", "end")
MANIFEST_COLUMNS = ("path", "vehicle", "camera")
REVIEWED = "reviewed-"  # starts the name of each vehicle there
TRAINING_CROPS = 3  # of each track


def _csv(columns: list[str], rows: Sequence[Link] | Sequence[Interval]) -> str:
    def cell(name: str, value: object) -> object:
        negative_seconds = name in TIME_COLUMNS and isinstance(value, str) and value.startswith("-")
        return float(str(value)) if negative_seconds else value  # as text, it would be guarded as a formula

    return csv_text(columns, ([cell(name, value) for name, value in vars(row).items()] for row in rows))


def links_csv(study: Study) -> str:
    return _csv(LINK_COLUMNS, study.links)


def summary_csv(study: Study) -> str:
    return _csv(INTERVAL_COLUMNS, study.intervals)


def summary_json(study: Study) -> str:
    figures = {figure.name: getattr(study, figure.name) for figure in fields(study) if figure.repr}
    return json.dumps({"links": len(study), **figures, "intervals": list(map(vars, study.intervals))}, indent=1) + "\n"


def manifest_csv(study: Study) -> str:
    """The pairs that the review accepted, as a labelled data set. Each is one vehicle, with its tracks' best crops."""
    tracks = study.tracks_by_name()
    accepted = (names for names, same in study.decisions.items() if same)
    rows = (
        (path, f"{REVIEWED}{number}", "ab"[side])
        for number, names in enumerate(accepted, 1)
        for side, name in enumerate(names)
        for path in best_crops(tracks[side][name], TRAINING_CROPS)
    )
    return csv_text(MANIFEST_COLUMNS, rows)
