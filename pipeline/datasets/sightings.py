"""What a camera saw: tracks, each one sighting of a vehicle, with their crops and times."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from posixpath import basename, dirname

from pipeline.datasets.images import image_files, is_folder, is_junk
from pipeline.datasets.names import NOT_A_VEHICLE, legible
from pipeline.datasets.times import Clock, Form, read_times
from pipeline.datasets.track_manifest import Crop, joined, read_track_manifest
from pipeline.errors import SameviewError, listing, log

MANIFEST = "manifest.csv"
UNFINISHED = ".unfinished"  # marks a folder that `crops` is still filling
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


def _natural(name: str) -> list[str]:
    """Sorts frame9 before frame10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _classes(folders: set[str]) -> set[str]:
    """The folders that hold many vehicles: those named so, and any beside them whose name has no number."""
    named = {folder for folder in folders if NOT_A_VEHICLE.fullmatch(basename(folder))}
    parents = set(map(dirname, named))
    beside = {folder for folder in folders if dirname(folder) in parents and not re.search(r"\d", basename(folder))}
    return named | beside


def _folder_crops(root: Path) -> list[Crop]:
    """A crop's folder is its track. In the root, or directly under a class, each crop is a track."""
    prefix = os.path.join(os.path.abspath(root), "")
    names = {path: path.removeprefix(prefix).replace(os.sep, "/") for path in image_files(root)}
    folders = set(map(dirname, names.values())) - {""}
    classes = _classes(folders)
    tracks = folders - classes
    if classes:
        log.warning(
            "In %s, these folders are not tracks, so each crop in them counts as a vehicle. "
            "If a vehicle has several, cut them from the video with `crops`:%s",
            root,
            listing(sorted(classes)),
        )
    crops = [Crop(path, dirname(name) if dirname(name) in tracks else name) for path, name in names.items()]
    if len(crops) > 1 and len({crop.track for crop in crops}) == 1:
        raise SameviewError(
            f"All of {root}'s crops are in {root / crops[0].track}, which may hold one vehicle or many. "
            "If each crop is a vehicle, give that folder. If not, give a manifest with a column 'track'."
        )
    return crops


def _manifests(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The folder's manifest, or else those of the folders below it: a day is often many videos."""
    with os.scandir(folder) as found:
        entries = list(found)
    if any(entry.name == UNFINISHED for entry in entries):
        raise SameviewError(f"`crops` has not finished {folder}. Run the same `crops` command again.")
    if own := [Path(entry.path) for entry in entries if entry.name.casefold() == MANIFEST]:
        return [max(own)]
    children = sorted(Path(entry.path) for entry in entries if is_folder(entry) and not is_junk(entry.name))
    if not children:
        return []
    above |= {folder.resolve()}  # links are followed, but not in circles
    below = {
        child: _manifests(child, above) for child in children if not (child.is_symlink() and child.resolve() in above)
    }
    manifests = [manifest for found_below in below.values() for manifest in found_below]
    for child in below if manifests else ():
        if not below[child] and image_files(child):  # it would be a silent hole in the counts
            raise SameviewError(
                f"{child} has crops but no {MANIFEST}, unlike the folders beside it. Give it one, or move it away."
            )
    return manifests


def _crops(source: Path) -> list[Crop]:
    if not source.exists():
        raise SameviewError(f"{source} does not exist. Give a manifest, or a folder of tracks or crops.")
    manifests = _manifests(source) if source.is_dir() else [source]
    if not manifests:
        crops = _folder_crops(source)
    elif manifests[0] == source or manifests[0].parent == source:
        crops = read_track_manifest(manifests[0])
    else:
        crops = [
            crop for path in manifests for crop in read_track_manifest(path, path.parent.relative_to(source).as_posix())
        ]
    if not crops:
        raise SameviewError(f"{source} holds no crops. Give a manifest, or a folder of tracks or crops.")

    by_path: dict[str, Crop] = {}
    for crop in crops:
        first = by_path.setdefault(crop.path, crop)
        if (first.video, first.track) != (crop.video, crop.track):
            raise SameviewError(
                f"{crop.time.where}: {crop.path} is in track {crop.track}, and on line {first.time.line} "
                f"in track {first.track}. Remove one row."
            )
    return list(by_path.values())


def _by_track(crops: Sequence[Crop], times: dict[str, float]) -> dict[str, list[Crop]]:
    """Each track's crops. Manifests that were pasted together use a number once for each video's folder."""
    numbered = defaultdict(list)
    for crop in crops:
        numbered[joined(crop.video, crop.track)].append(crop)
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


def _refuse_restarted_times(crops: Sequence[Crop], times: dict[str, float]) -> None:
    """Seconds from the start of each of several videos are not on one axis."""
    videos = defaultdict(list)
    for crop in crops:
        if crop.path in times:
            videos[crop.video].append((times[crop.path], crop.time))
    spans = sorted((*min(own), max(own)[0], video) for video, own in videos.items())
    for (_, _, end, video), (start, cell, _, _) in pairwise(spans):
        if start < end:
            raise cell.refused(f"falls within {video}, so seconds start again in each video. Use `crops --start`.")


def _camera(source: Path, crops: Sequence[Crop], seconds: Sequence[float], clock: Clock) -> Camera:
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
    a: str | os.PathLike[str], b: str | os.PathLike[str], date_order: str | None = None
) -> tuple[Camera, Camera, Clock]:
    """Two cameras' tracks, and the clock of their common axis. Each is a manifest, or a folder of tracks or crops."""
    sources = Path(a), Path(b)
    crops = [_crops(source) for source in sources]
    seconds, clock = read_times([[crop.time for crop in own if crop.time.text] for own in crops], date_order)
    first, second = (_camera(*side, clock) for side in zip(sources, crops, seconds))
    if first.timed != second.timed:
        timed, untimed = (first, second) if first.timed else (second, first)
        log.warning("%s has times but %s has none, so there are no travel times.", timed.source, untimed.source)
    return first, second, clock
