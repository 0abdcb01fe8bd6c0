"""What a camera saw: tracks, each one sighting of a vehicle, with their crops and times."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pipeline.datasets.cells import UNKNOWN, UNTRACKED, label
from pipeline.datasets.images import image_files, is_junk
from pipeline.datasets.names import legible
from pipeline.datasets.tables import ImagePaths, read_table
from pipeline.datasets.times import Cell, Clock, Form, read_times
from pipeline.errors import SameviewError, listing, log

MANIFEST = "manifest.csv"
UNFINISHED = ".unfinished"  # marks a folder that `crops` is still filling
NOT_IGNORED = ("", "0", "0.0", "no", "false")
# A manifest's optional columns, in the order of `_Row`, by the names that trackers and counting programs give them.
COLUMNS = {
    "track": ("track", "trackid", "trackerid", "tracknumber", "trackno", "objectid", "id"),
    "time": ("time", "timestamp", "datetime", "times", "seconds"),
    "date": ("date",),
    "video": ("video",),
    "camera": ("camera",),
    "ignore": ("ignore",),
}
# Folders that hold many vehicles, such as those of Ultralytics' `save_crop`.
NOT_TRACKS = {"car", "truck", "bus", "van", "motorcycle", "bicycle", "person", "vehicle", "crops", "images"}
LONGEST_PAUSE = 60  # seconds; no tracker keeps a number for longer without seeing its vehicle


@dataclass(frozen=True)
class Track:
    name: str
    crops: tuple[str, ...]  # absolute paths, in the order in which they were taken
    time: float | None = None  # midway between the first crop and the last, in seconds on the study's axis
    stamp: str = ""  # that time as text


@dataclass(frozen=True)
class Camera:
    source: str
    tracks: list[Track]  # in order of time, then of name
    timed: bool  # if so, every track has a time


class _Row(NamedTuple):
    line: int
    path: str
    track: str
    time: str
    date: str
    video: str
    camera: str
    ignore: str


class _Crop(NamedTuple):
    path: str
    track: str
    video: str = ""  # track numbers start again in each
    time: Cell = Cell("", "")  # also says which row names the crop


def _natural(name: str) -> list[str]:
    """Sorts frame9 before frame10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _joined(*names: str) -> str:
    return "/".join(filter(None, names))


def _track_name(cell: str) -> str:
    """Text, in which 007 is not 7. But pandas writes 7.0 for 7 in a column with gaps, and NaN for the gaps."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", cell)) if label(cell) else ""


def _rows(manifest: Path) -> list[_Row]:
    """Each column under the first of its names that has something in it."""
    names = [name for spellings in COLUMNS.values() for name in spellings]
    table = [(line, *cells) for line, cells in read_table(manifest, ("path",), names)]
    if not table:
        return []
    lines, paths, *optional = zip(*table)
    written = dict(zip(names, optional))
    tracks, *others = (
        next((written[name] for name in spellings if any(written[name])), written[spellings[0]])
        for spellings in COLUMNS.values()
    )
    track_names = {cell: _track_name(cell) for cell in set(tracks)}
    return list(map(_Row, lines, paths, map(track_names.__getitem__, tracks), *others))


def _time_text(row: _Row) -> str:
    if row.time.casefold() in UNKNOWN:
        return ""
    return f"{row.date} {row.time}" if row.date and re.match(r"\d\d?:", row.time) else row.time


def _manifest_crops(manifest: Path, folder: str = "") -> list[_Crop]:
    rows = _rows(manifest)
    tracked = any(row.track for row in rows)
    several_videos = len({(row.camera, row.video) for row in rows}) > 1
    find, source = ImagePaths(manifest), str(manifest)
    crops, left_out = [], []
    for row in rows:
        if row.track == UNTRACKED:
            left_out.append(f"line {row.line}: no track")
        elif label(row.ignore) not in NOT_IGNORED:
            left_out.append(f"track {row.track or row.path}: {row.ignore}")
        elif tracked and not row.track:
            raise SameviewError(f"{manifest}, line {row.line}: 'track' is empty. Fill it in, or write -1 for no track.")
        else:
            video = _joined(folder, row.camera, row.video) if several_videos else folder
            time = Cell(_time_text(row), source, row.line)
            crops.append(_Crop(find(row.path, row.line), row.track or row.path, video, time))
    find.check()
    if left_out:
        log.warning("Left out %s rows of %s:%s", f"{len(left_out):,}", manifest, listing([*dict.fromkeys(left_out)], 5))
    return crops


def _folder_crops(root: Path) -> list[_Crop]:
    """A crop's folder is its track. In the root, or directly under a class, each crop is a track."""
    crops, classes = [], set()
    prefix = os.path.join(os.path.abspath(root), "")
    for path in image_files(root):
        name = path.removeprefix(prefix).replace(os.sep, "/")
        folder = name.rpartition("/")[0]
        if folder.rpartition("/")[2].casefold() in NOT_TRACKS:
            classes.add(folder)
        crops.append(_Crop(path, folder if folder and folder not in classes else name))
    if classes:
        log.warning(
            "In %s, these folders are not tracks, so each crop in them counts as a vehicle. "
            "If a vehicle has several, cut them from the video with `crops`:%s",
            root,
            listing(sorted(classes)),
        )
    return crops


def _manifests(folder: Path, depth: int = 2) -> list[Path]:
    """The folder's manifest, or else those of the folders in it: a day is often many videos."""
    with os.scandir(folder) as found:
        entries = list(found)
    if any(entry.name == UNFINISHED for entry in entries):
        raise SameviewError(f"`crops` has not finished {folder}. Run the same `crops` command again.")
    if own := [Path(entry.path) for entry in entries if entry.name.casefold() == MANIFEST]:
        return [max(own)]
    below = sorted(Path(entry.path) for entry in entries if depth and entry.is_dir() and not is_junk(entry.name))
    return [manifest for child in below for manifest in _manifests(child, depth - 1)]


def _crops(source: Path) -> list[_Crop]:
    if not source.exists():
        raise SameviewError(f"{source} does not exist. Give a manifest, or a folder of tracks or crops.")
    manifests = _manifests(source) if source.is_dir() else [source]
    if not manifests:
        crops = _folder_crops(source)
    elif manifests[0] == source or manifests[0].parent == source:
        crops = _manifest_crops(manifests[0])
    else:
        _refuse_unlisted_videos(source, manifests)
        crops = [
            crop for path in manifests for crop in _manifest_crops(path, path.parent.relative_to(source).as_posix())
        ]
    if not crops:
        raise SameviewError(f"{source} holds no crops. Give a manifest, or a folder of tracks or crops.")

    by_path: dict[str, _Crop] = {}
    for crop in crops:
        first = by_path.setdefault(crop.path, crop)
        if (first.video, first.track) != (crop.video, crop.track):
            raise SameviewError(
                f"{crop.time.where}: {crop.path} is in track {crop.track}, and on line {first.time.line} "
                f"in track {first.track}. Remove one row."
            )
    return list(by_path.values())


def _refuse_unlisted_videos(source: Path, manifests: Sequence[Path]) -> None:
    """A video with no manifest would be a silent hole in the counts."""
    listed = {manifest.parent for manifest in manifests}
    for folder in sorted({child for own in listed for child in own.parent.iterdir()} - listed):
        holds_others = any(folder in own.parents for own in listed)
        if folder.is_dir() and not is_junk(folder.name) and not holds_others and image_files(folder):
            raise SameviewError(
                f"{folder} has crops but no {MANIFEST}, unlike the folders beside it. "
                f"Give it one, or move it out of {source}."
            )


def _by_track(crops: Sequence[_Crop], times: dict[str, float]) -> dict[str, list[_Crop]]:
    """Each track's crops. Manifests that were pasted together use a number once for each video's folder."""
    numbered = defaultdict(list)
    for crop in crops:
        numbered[_joined(crop.video, crop.track)].append(crop)
    tracks = defaultdict(list)
    for name, own in numbered.items():
        folders = {crop.path.rpartition(os.sep)[0] for crop in own}
        if len(folders) > 1 and {os.path.basename(folder) for folder in folders} == {own[0].track}:
            above = os.path.commonpath(folders)
            for crop in own:
                tracks[Path(crop.path).parent.relative_to(above).as_posix()].append(crop)
            continue
        tracks[name] += own
        timed = sorted((times[crop.path], crop) for crop in own if crop.path in times) if len(folders) > 1 else []
        for (before, earlier), (after, later) in pairwise(timed):
            if after - before > LONGEST_PAUSE and os.path.dirname(earlier.path) != os.path.dirname(later.path):
                raise SameviewError(
                    f"{later.time.where}: track {name} is also on line {earlier.time.line}, in another folder and "
                    f"{after - before:,.0f} s earlier. If numbers start again in each video, add a `video` column."
                )
    return tracks


def _refuse_restarted_times(crops: Sequence[_Crop], times: dict[str, float]) -> None:
    """Seconds from the start of each of several videos are not on one axis."""
    videos = defaultdict(list)
    for crop in crops:
        if crop.path in times:
            videos[crop.video].append((times[crop.path], crop.time))
    spans = sorted((*min(own), max(own)[0], video) for video, own in videos.items())
    for (_, _, end, video), (start, cell, _, _) in pairwise(spans):
        if start < end:
            raise cell.refused(f"falls within {video}, so seconds start again in each video. Use `crops --start`.")


def _camera(source: Path, crops: Sequence[_Crop], seconds: Sequence[float], clock: Clock) -> Camera:
    times = dict(zip((crop.path for crop in crops if crop.time.text), seconds))
    if clock.form is Form.SECONDS:
        _refuse_restarted_times(crops, times)
    tracks, untimed = [], []
    for name, own in _by_track(crops, times).items():
        paths = [crop.path for crop in own]
        known = [times[path] for path in paths if path in times]
        if len(set(known)) == len(paths):
            paths.sort(key=times.__getitem__)
        else:
            paths.sort(key=lambda path: _natural(os.path.basename(path)))
        if known:
            middle = (min(known) + max(known)) / 2
            tracks.append(Track(legible(name), tuple(paths), middle, clock.text(middle)))
        elif times:
            untimed.append(f"{own[0].time.where}: track {name}")
        else:
            tracks.append(Track(legible(name), tuple(paths)))
    if untimed:
        raise SameviewError(f"These tracks have no time, though others do. Fill in or remove:{listing(untimed)}")
    tracks.sort(key=lambda track: (track.time or 0, _natural(track.name)))
    return Camera(str(source), tracks, bool(times))


def read_cameras(
    a: str | os.PathLike[str], b: str | os.PathLike[str], day_first: bool | None = None
) -> tuple[Camera, Camera, Clock]:
    """Two cameras' tracks, and the clock of their common axis. Each is a manifest, or a folder of tracks or crops."""
    sources = Path(a), Path(b)
    crops = [_crops(source) for source in sources]
    seconds, clock = read_times([[crop.time for crop in own if crop.time.text] for own in crops], day_first)
    first, second = (_camera(*side, clock) for side in zip(sources, crops, seconds))
    if first.timed != second.timed:
        timed, untimed = (first, second) if first.timed else (second, first)
        log.warning("%s has times but %s has none, so there are no travel times.", timed.source, untimed.source)
    return first, second, clock
