"""A tracker's output: MOT text, or Ultralytics' folder of labels."""

import os
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline.datasets.images import is_junk
from pipeline.datasets.tables import read_text
from pipeline.errors import SameviewError, listing, log

UNTRACKED = -1
LARGEST_NUMBER = 2**53  # that a float holds exactly
MOT_COLUMNS = "frame,track,left,top,width,height"
MOT_HEADER = re.compile(r"\W*frame.*(left|x).*(top|y).*(width|\bw\b|_w\b).*(height|\bh\b|_h\b).*", re.IGNORECASE)
LABEL_NAME = re.compile(r"(.+)_(\d+)\.txt")
# A tracker may predict a box out of the frame, but not this many of them.
MOST_OUTSIDE, MOST_HALF_OUTSIDE = 0.05, 0.35


@dataclass(frozen=True)
class Boxes:
    """A row for each box."""

    source: str  # the file, with {frame} for the frame if each has its own
    line: np.ndarray  # (n,)
    frame: np.ndarray  # (n,) as the tracker numbered them
    track: np.ndarray  # (n,)
    edges: np.ndarray  # (n, 4): left, top, right and bottom, as shares of the upright frame
    confidence: np.ndarray  # (n,) from 0 to 1, and 1 where there is none

    def __len__(self) -> int:
        return len(self.line)

    def __getitem__(self, rows: np.ndarray) -> "Boxes":
        columns = self.line, self.frame, self.track, self.edges, self.confidence
        return Boxes(self.source, *(column[rows] for column in columns))

    def where(self, row: int | np.integer) -> str:
        return f"{self.source.replace('{frame}', str(self.frame[row]))}, line {self.line[row]}"

    def refuse(self, wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            raise SameviewError(f"{self.where(wrong.argmax())}: {cause}")


def area(edges: np.ndarray) -> np.ndarray:
    return (edges[:, 2] - edges[:, 0]).clip(0) * (edges[:, 3] - edges[:, 1]).clip(0)


def _lines(path: Path) -> Iterator[tuple[int, str, list[float] | None]]:
    """Each line that has something on it: its number, its text, and its numbers if it holds nothing else."""
    for number, found in enumerate(re.finditer(r"([^\r\n]*)(?:\r*\n|\r|$)", read_text(path)), 1):
        line = found[1].replace('"', "")
        commas_separate = ";" not in line and line.count(",") >= 5 and not re.search(r"\d\s+-?\d", line)
        cells = line.rstrip(", \t").split(",") if commas_separate else _cells_with_decimal_commas(line)
        if any(cells):
            try:
                yield number, line, list(map(float, cells))
            except ValueError:
                yield number, line, None


def _cells_with_decimal_commas(line: str) -> list[str]:
    line = line.replace(",", ".").strip().rstrip(";|")
    return re.split("[;|]", line) if ";" in line or "|" in line else line.split()


def _boxes(source: str, values: array) -> Boxes:
    """From eight values a box: line, frame, track, four edges and the confidence."""
    table = np.frombuffer(values).reshape(-1, 8)
    finite = (table.min(1) > -LARGEST_NUMBER) & (table.max(1) < LARGEST_NUMBER)
    sound = finite & (table[:, 1].round() == table[:, 1]) & (table[:, 2].round() == table[:, 2])
    table[~sound, 2:] = 0
    line, frame, track = np.nan_to_num(table[:, :3], posinf=0, neginf=0).astype(np.int64).T
    confidence = np.where((table[:, 7] > 0) & (table[:, 7] <= 1), table[:, 7], 1).astype(np.float32)
    boxes = Boxes(source, line, frame, track, table[:, 3:7].astype(np.float32), confidence)
    boxes.refuse(~sound | (frame < 0), "the frame and the track must be whole numbers, and the box finite. Correct it.")
    return boxes


def _read_mot(path: Path, size: tuple[int, int]) -> Boxes:
    values = array("d")
    for number, line, cells in _lines(path):
        is_title = cells is None and not values and not re.match(r"\s*\d+\W+\d", line)
        if is_title and ("frame" not in line.casefold() or line.count(",") + line.count(";") < 5):
            continue
        if is_title and MOT_HEADER.fullmatch(line):
            continue
        if cells is None or not 6 <= len(cells) <= 10:
            raise SameviewError(
                f"{path}, line {number}: {line[:80]!r} is not {MOT_COLUMNS} and up to four more numbers. Correct it."
            )
        frame, track, left, top, width, height = cells[:6]
        left, top = left - 1, top - 1  # MOT counts pixels from 1
        values.extend((number, frame, track, left, top, left + width, top + height, cells[6] if cells[6:] else 1))
    boxes = _boxes(str(path), values)
    if len(boxes) and area(boxes.edges).max() <= 1:
        raise SameviewError(f"{boxes.where(0)}: no box is larger than a pixel. Write {MOT_COLUMNS} in pixels.")
    return replace(boxes, edges=boxes.edges / np.tile(size, 2).astype(np.float32))


def _label_files(folder: Path, video: Path) -> tuple[str, list[str]]:
    """What the paths of this video's labels start with, and their frames. One folder may serve many videos."""
    folder = folder / "labels" if (folder / "labels").is_dir() else folder
    frames = defaultdict(list)
    for entry in os.scandir(folder):
        if not is_junk(entry.name) and (found := LABEL_NAME.fullmatch(entry.name)):
            frames[found[1]].append(found[2])
    stems = sorted(frames)
    wanted = unicodedata.normalize("NFC", video.stem)
    stem = next((stem for stem in stems if unicodedata.normalize("NFC", stem) == wanted), None)
    if stem is None:
        others = f" If it was renamed, give it its old name. These videos have labels there:{listing(stems)}"
        raise SameviewError(
            f"{folder} has no files named {video.stem}_<frame>.txt, for {video.name}."
            + (others if stems else " Give MOT text, or the folder that `yolo track save_txt=True` wrote.")
        )
    return str(folder / f"{stem}_"), sorted(frames[stem], key=int)


def _read_labels(folder: Path, video: Path, classes: frozenset[int]) -> Boxes:
    prefix, frames = _label_files(folder, video)
    values, counts, seen = array("d"), array("b"), Counter[float]()
    for frame in frames:
        path = Path(f"{prefix}{frame}.txt")
        for number, line, cells in _lines(path):
            if cells is None or not 5 <= len(cells) <= 7 or max(cells[1:5]) > 2:
                raise SameviewError(
                    f"{path}, line {number}: {line[:80]!r} is not a class, a box in shares of the frame, and a track. "
                    "Track with a detection model, not one for segments, poses or oriented boxes."
                )
            kind, x, y, width, height = cells[:5]
            seen[kind] += 1
            if kind in classes or not classes:
                counts.append(len(cells))
                edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                values.extend((number, int(frame), cells[-1], *edges, cells[5] if len(cells) == 7 else 1))
    found = ", ".join(f"{kind:g} ({count:,} boxes)" for kind, count in sorted(seen.items()))
    if seen and not values:
        raise SameviewError(f"{folder} has no box of the classes that --classes names. Choose from {found}.")
    if len(seen) > 1 and not classes:
        log.warning("The labels have the classes %s. All count as vehicles, unless --classes names some.", found)

    # A sixth number is the track, unless confidences were saved: then it ends the line of an untracked box.
    tracks, cell_counts = np.frombuffer(values)[2::8], np.frombuffer(counts, np.int8)
    has_confidence = (cell_counts == 7).any() or ((tracks > 0) & (tracks < 1) & (cell_counts == 6)).any()
    tracks[cell_counts < (7 if has_confidence else 6)] = UNTRACKED
    return _boxes(prefix + "{frame}.txt", values)


def _within_frame(boxes: Boxes, video: Path, size: tuple[int, int]) -> Boxes:
    """Cuts boxes to the frame. If many lie outside it, they were drawn on another."""
    whole, inside = area(boxes.edges), area(boxes.edges.clip(0, 1))
    for outside, most in ((inside < whole / 2, MOST_HALF_OUTSIDE), ((inside == 0) & (whole > 0), MOST_OUTSIDE)):
        if outside.mean() > most:
            boxes.refuse(
                outside,
                f"this box and {outside.sum() - 1:,} more, of {len(boxes):,}, lie outside the {size[0]}×{size[1]} "
                f"upright frame of {video}. Check that the tracks are this video's, at this size, as {MOT_COLUMNS}.",
            )
    if len(empty := np.flatnonzero(inside == 0)):
        named = [boxes.where(row) for row in empty[:3]]
        log.warning("Left out %s boxes with nothing inside the frame, such as:%s", f"{len(empty):,}", listing(named))
    return replace(boxes, edges=boxes.edges.clip(0, 1))[inside > 0]


def _once_a_frame(boxes: Boxes) -> Boxes:
    """In order of frame. Ultralytics appends to its files, so a second run repeats every line."""
    boxes = boxes[np.lexsort((boxes.track, boxes.frame))]
    again = np.zeros(len(boxes), bool)
    again[1:] = (np.diff(boxes.frame) == 0) & (np.diff(boxes.track) == 0) & (boxes.track[1:] >= 0)
    repeats = np.flatnonzero(again)
    moved = repeats[~np.isclose(boxes.edges[repeats], boxes.edges[repeats - 1], atol=1e-3).all(1)]
    if len(moved):
        row = moved[0]
        raise SameviewError(
            f"{boxes.where(row)}: track {boxes.track[row]} already has another box in this frame, on line "
            f"{boxes.line[row - 1]}. Give the output of one run of the tracker on one video."
        )
    return boxes[~again]


def read_boxes(path: Path, video: Path, size: tuple[int, int], classes: frozenset[int] = frozenset()) -> Boxes:
    """The boxes in a video of this upright size, in order of frame. Untracked ones stay, since they hide others."""
    if classes and not path.is_dir():
        raise SameviewError(f"{path} is not a folder of labels, and MOT text has no classes. Leave out --classes.")
    boxes = _read_labels(path, video, classes) if path.is_dir() else _read_mot(path, size)
    if len(boxes):
        boxes = _once_a_frame(_within_frame(boxes, video, size))
    untracked = int((boxes.track < 0).sum())
    if untracked == len(boxes):
        raise SameviewError(
            f"{path} has no box with a track. Give a tracker's output (`yolo track`), not a detector's."
        )
    if untracked:
        log.warning("Left out %s boxes that have no track.", f"{untracked:,}")
    return boxes
