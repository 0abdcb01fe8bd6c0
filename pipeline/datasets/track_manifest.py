"""A camera's manifest, as `crops`, trackers and counting programs write it: each crop's track and time."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from pipeline.datasets.cells import UNKNOWN, UNTRACKED, label, truth
from pipeline.datasets.names import NOT_A_VEHICLE
from pipeline.datasets.tables import ImagePaths, name_unused, read_table
from pipeline.datasets.times import Cell
from pipeline.errors import SameviewError, listing, log

# The optional columns, in the order of `_Row`, by the names that they go by.
COLUMNS = {
    "track": ("track", "trackid", "trackerid", "tracknumber", "trackno", "objectid", "vehicleid", "id", "vehicle"),
    "time": ("time", "timestamp", "datetime", "times", "timestamps"),
    "seconds": ("seconds", "sec", "secs", "timesec", "timesecs", "timeseconds", "timestampsec", "elapsedseconds"),
    "date": ("date",),
    "video": ("video",),
    "camera": ("camera",),
    "ignore": ("ignore",),
}
# Names of unknown columns that may stand for one that is missing.
LIKE_TRACK = re.compile(r"track|(veh|car|obj|target).*(id|no|nr|number)$", re.IGNORECASE)
LIKE_TIME = re.compile(r"time|stamp|sec(ond)?s?\b", re.IGNORECASE)


class Crop(NamedTuple):
    path: str
    track: str
    video: str = ""  # track numbers start again in each
    time: Cell = Cell("", "")  # also says which row names the crop


class _Row(NamedTuple):
    line: int
    path: str
    track: str
    time: str
    seconds: str
    date: str
    video: str
    camera: str
    ignore: str


def joined(*names: str) -> str:
    return "/".join(filter(None, names))


def _track_name(cell: str, manifest: Path) -> str:
    """Text, in which 007 is not 7. But pandas writes 7.0 for 7 in a column with gaps, and NaN for the gaps."""
    if NOT_A_VEHICLE.fullmatch(cell):
        raise SameviewError(
            f"{manifest} has the track {cell!r}, which is named like a class or a camera. "
            "Number the vehicles in a column 'track'."
        )
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", cell)) if label(cell) else ""


def _refuse_misnamed(manifest: Path, unused: list[str], column: str, like: re.Pattern[str]) -> None:
    if name := next(filter(like.search, unused), None):
        raise SameviewError(f"{manifest} has no column '{column}', but has {name!r}. Rename that one, or remove it.")


def _rows(manifest: Path) -> list[_Row]:
    """Each column under the first of its names that has something in it."""
    names, unused = [name for spellings in COLUMNS.values() for name in spellings], list[str]()
    table = [(line, *cells) for line, cells in read_table(manifest, ("path",), names, unused.extend)]
    if not table:
        return []
    lines, paths, *optional = zip(*table)
    written = dict(zip(names, optional))
    tracks, times, seconds, *others = (
        next((written[name] for name in spellings if any(written[name])), written[spellings[0]])
        for spellings in COLUMNS.values()
    )
    if any(times):
        seconds = ("",) * len(table)
    elif not any(seconds):
        _refuse_misnamed(manifest, unused, "time", LIKE_TIME)
    if not any(tracks):
        _refuse_misnamed(manifest, unused, "track", LIKE_TRACK)
    name_unused(manifest, ["path", *COLUMNS], unused)
    track_names = {cell: _track_name(cell, manifest) for cell in dict.fromkeys(tracks)}
    return list(map(_Row, lines, paths, map(track_names.__getitem__, tracks), times, seconds, *others))


def _time(row: _Row, source: str) -> Cell:
    text = row.time or row.seconds
    return Cell("" if text.casefold() in UNKNOWN else text, source, row.line, row.date, in_seconds=bool(row.seconds))


def read_track_manifest(manifest: Path, folder: str = "") -> list[Crop]:
    """`folder` names the manifest's video, where a camera has several."""
    rows = _rows(manifest)
    tracked = any(row.track for row in rows)
    several_videos = len({(row.camera, row.video) for row in rows}) > 1
    find, source = ImagePaths(manifest), str(manifest)
    crops, left_out = [], []
    for row in rows:
        if row.track == UNTRACKED:
            left_out.append(f"line {row.line}: no track")
        elif label(row.ignore) and truth(row.ignore) is not False:  # a yes, or a reason
            left_out.append(f"track {row.track or row.path}: {row.ignore}")
        elif tracked and not row.track:
            raise SameviewError(f"{manifest}, line {row.line}: 'track' is empty. Fill it in, or write -1 for no track.")
        else:
            video = joined(folder, row.camera, row.video) if several_videos else folder
            crops.append(Crop(find(row.path, row.line), row.track or row.path, video, _time(row, source)))
    find.check()
    if left_out:
        log.warning("Left out %s rows of %s:%s", f"{len(left_out):,}", manifest, listing([*dict.fromkeys(left_out)], 5))
    return crops
