"""From a video and a tracker's output to each track's few best crops, with a manifest for `link`."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pipeline.datasets.boxes import Boxes, read_boxes
from pipeline.datasets.sightings import MANIFEST
from pipeline.datasets.times import read_start
from pipeline.datasets.video import Frame, Keyframe, Video
from pipeline.errors import SameviewError, listing, log
from pipeline.inference.crops.folder import CropFolder
from pipeline.inference.crops.shots import Shot, Take, not_traffic, plan_shots
from pipeline.progress import progress
from pipeline.storage.files import fingerprint

SAVE_EVERY = 10  # seconds
KEYFRAMES_APART = 100  # frames, at least, between the places that are kept to resume from
LONG_VIDEO = 1000  # frames


@dataclass(frozen=True)
class CropOptions:
    start: str | None = None  # when the first frame was taken
    count: int = 5  # crops for each track, at most
    classes: frozenset[int] = frozenset()  # of Ultralytics' labels; all, if empty
    first_frame: int | None = None  # the tracker's number for its first frame: 1, unless it has a frame 0
    stride: int | None = None  # the tracker saw every so-manyth frame, and counted only those


@dataclass(frozen=True)
class Cropped:
    manifest: Path
    crops: int
    tracks: int
    ignored: dict[int, str]  # the tracks that `link` will not count, and why


@dataclass(frozen=True)
class _Numbering:
    first: int
    stride: int

    def in_video(self, frame: int) -> int:
        """A tracker's frame, counted from 1 in the video. With a stride of 3, Ultralytics' first is the third."""
        return (frame - self.first + 1) * self.stride


class _Choice(NamedTuple):
    worth: float
    frame: Frame
    take: Take


def _numbering(boxes: Boxes, video: Video, options: CropOptions) -> _Numbering:
    """How the tracker counted frames. Refuses tracks whose frames are not this video's."""
    first = min(int(boxes.frame[0]), 1) if options.first_frame is None else options.first_frame
    boxes.refuse(boxes.frame < first, f"the frame is before --first-frame {first}. Leave that option out.")
    numbering = _Numbering(first, options.stride or 1)
    last = numbering.in_video(int(boxes.frame[-1]))
    length = video.length(at_least=last)
    boxes.refuse(
        (boxes.frame - first + 1) * numbering.stride > length,
        f"this frame is past the end of {video.path}, which has {length:,}; the tracks go on to frame {last:,}. "
        "Check that they are this video's.",
    )
    stride = length // last
    if options.stride is None and stride > 1:
        doubt = (
            f"{boxes.where(len(boxes) - 1)}: the tracks end at frame {last:,}, of the {length:,} in {video.path}. "
            "If the tracker skipped frames (vid_stride=N), give --stride N; if it did not, --stride 1."
        )
        if length >= LONG_VIDEO and stride <= 10 and last * stride > 0.97 * length:
            raise SameviewError(doubt)
        log.warning("%s", doubt)
    return numbering


def _frames(video: Video, folder: CropFolder, first: int, last: int) -> Iterator[Frame]:
    """Up to the last frame, from the latest known keyframe before the first. Notes keyframes, and saves progress."""
    start = max((keyframe for keyframe in folder.keyframes if keyframe.number <= first), default=None)
    noted, saved_at = folder.keyframes[-1].number if folder.keyframes else 1, time.monotonic()
    with progress("crops", last, "frame", start.number if start else 0) as bar, closing(video.frames(start)) as frames:
        for frame in frames:
            if frame.number >= noted + KEYFRAMES_APART and frame.stored.key_frame and frame.stored.pts is not None:
                noted = frame.number
                folder.keyframes.append(Keyframe(frame.number, frame.stored.pts))
            yield frame
            if frame.number == last:
                return
            if time.monotonic() > saved_at + SAVE_EVERY:
                folder.save_progress()
                saved_at = time.monotonic()
            bar.update()
    log.warning("%s is truncated: it ends before frame %s, which the tracks need.", video.path, f"{last:,}")


def _cut(video: Video, shots: Sequence[Shot], numbering: _Numbering, folder: CropFolder) -> None:
    """Writes the shots that the folder lacks. A frame is held only until the last take of its shot is seen."""
    takes_in = defaultdict(list)
    for index, shot in enumerate(shots):
        for take in () if index in folder.crops else shot.takes:
            takes_in[numbering.in_video(take.frame)].append((index, take))
    if not takes_in:
        return
    best: dict[int, _Choice] = {}

    def write(index: int) -> None:
        _, frame, take = best.pop(index)
        folder.add(index, shots[index].track, frame.number, frame.seconds, frame.cut(take.edges))

    try:
        for frame in _frames(video, folder, min(takes_in), max(takes_in)):
            for index, take in takes_in.pop(frame.number, ()):
                worth = take.merit * frame.sharpness(take.edges)
                if not frame.damaged and (index not in best or worth > best[index].worth):
                    best[index] = _Choice(worth, frame, take)
                if take is shots[index].takes[-1] and index in best:
                    write(index)
        for index in list(best):  # shots that a truncated end cut short
            write(index)
    finally:
        folder.save_progress()
    if video.damaged:
        log.warning("%s is damaged in %s frames. Check that later crops show vehicles.", video.path, len(video.damaged))


def write_crops(video_path: Path, tracks: Path, out: Path, options: CropOptions) -> Cropped:
    """Cuts each track's best crops from the video into `out`, and writes their manifest. Finished work is kept."""
    start, clock = read_start(options.start or "0")
    video = Video(video_path)
    boxes = read_boxes(tracks, video_path, video.size, options.classes)
    numbering = _numbering(boxes, video, options)
    shots, ignored = plan_shots(boxes, options.count), not_traffic(boxes)

    plan = [(shot.track, [(numbering.in_video(take.frame), take.edges) for take in shot.takes]) for shot in shots]
    folder = CropFolder(out, fingerprint(video.identity(), plan))
    _cut(video, shots, numbering, folder)

    crops = [folder.crops[index] for index in sorted(folder.crops)]
    cropped = {crop.track for crop in crops}
    if lost := sorted({shot.track for shot in shots} - cropped):
        names = listing([f"track {track}" for track in lost])
        log.warning("Left out %s tracks whose frames the video has lost:%s", f"{len(lost):,}", names)
    if not crops:
        raise SameviewError(f"{video_path} ends before any track of {tracks}. Give the whole video.")
    lines = ["path,track,time,ignore\n"]
    for crop in crops:
        lines.append(f"{crop.path},{crop.track},{clock.text(start + crop.seconds)},{ignored.get(crop.track, '')}\n")
    folder.write_manifest("".join(lines))
    ignored = {track: reason for track, reason in ignored.items() if track in cropped}
    return Cropped(out / MANIFEST, len(crops), len(cropped), ignored)
