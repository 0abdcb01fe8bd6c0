"""Which boxes of each track are worth cutting from the video, judged before any frame is decoded."""

from dataclasses import dataclass

import numpy as np

from pipeline.datasets.best_crops import best_spread
from pipeline.datasets.boxes import Boxes, area

# A detector ends a cut-off vehicle's box short of the edge, by up to these shares of the frame or of the box.
FRAME_MARGIN, BOX_MARGIN = 0.01, 0.05
CUT_OFF = 0.25  # what is left of the merit of a box at the edge
USABLE = 0.5  # of the track's best merit
NEIGHBOURS = (-6, -3, -1, 0, 1, 3, 6)  # the boxes around a good one, among which sharpness decides
FRAGMENT_BOXES = 3
FRAGMENT, STILL = "fragment", "never moves"


@dataclass(frozen=True, slots=True)
class Take:
    """A box that might become a crop."""

    frame: int  # as the tracker numbered it
    edges: list[float]
    merit: float


@dataclass(frozen=True)
class Shot:
    """A crop to write: the best of a few takes, close together in one track."""

    track: int
    takes: list[Take]


def _hidden_shares(boxes: Boxes) -> np.ndarray:
    """How much of each box others cover. The lower of two is nearer the camera, so the other counts for less."""
    covered = np.zeros(len(boxes), np.float32)
    rows, distance = np.arange(len(boxes)), 0
    while len(rows):  # pairs each box with the next in its frame, then with the one after that
        distance += 1
        rows = rows[rows + distance < len(boxes)]
        rows = rows[boxes.frame[rows] == boxes.frame[rows + distance]]
        own, other = boxes.edges[rows], boxes.edges[rows + distance]
        shared = area(np.hstack([np.maximum(own, other)[:, :2], np.minimum(own, other)[:, 2:]]))
        behind = own[:, 3] < other[:, 3]
        covered[rows] += shared * np.where(behind, 1, 0.5)
        covered[rows + distance] += shared * np.where(behind, 0.5, 1)
    return (covered / area(boxes.edges)).clip(0, 0.9)


def _merits(boxes: Boxes) -> np.ndarray:
    """High for a box that is large, whole, in plain view, and that the detector was sure of."""
    starts, ends = boxes.edges[:, :2], boxes.edges[:, 2:]
    margins = np.maximum(FRAME_MARGIN, BOX_MARGIN * (ends - starts))
    at_edge = ((starts < margins) | (ends > 1 - margins)).any(1)
    in_view = (1 - _hidden_shares(boxes)) ** 2
    return np.sqrt(area(boxes.edges) * boxes.confidence) * in_view * np.where(at_edge, CUT_OFF, 1)


def _tracks(boxes: Boxes) -> dict[int, np.ndarray]:
    """Each track's rows, in order of frame."""
    rows = np.argsort(boxes.track, kind="stable")
    numbers, starts = np.unique(boxes.track[rows], return_index=True)
    return {number: own for number, own in zip(numbers.tolist(), np.split(rows, starts[1:])) if number >= 0}


def plan_shots(boxes: Boxes, count: int) -> list[Shot]:
    """Up to `count` shots for each track, spread over its usable boxes."""
    merits, shots = _merits(boxes), []
    for track, rows in _tracks(boxes).items():
        usable = rows[merits[rows] >= USABLE * np.quantile(merits[rows], 0.9, method="higher")]
        centres = best_spread(merits[usable].tolist(), count)
        for centre in centres:
            places = [centre + step for step in NEIGHBOURS if 0 <= centre + step < len(usable)]
            own = [usable[place] for place in places if min(centres, key=lambda other: abs(other - place)) == centre]
            takes = [Take(int(boxes.frame[row]), boxes.edges[row].tolist(), float(merits[row])) for row in own]
            shots.append(Shot(track, takes))
    return shots


def _never_moves(edges: np.ndarray) -> bool:
    """A vehicle that drives straight at the camera keeps its place, but grows."""
    sizes, centres = edges[:, 2:] - edges[:, :2], (edges[:, 2:] + edges[:, :2]) / 2
    travelled = (np.ptp(centres, axis=0) / sizes.mean(0)).max()
    grown = (sizes.max(0) / sizes.min(0)).min()
    return bool(travelled < 0.5 and grown < 1.5)


def not_traffic(boxes: Boxes) -> dict[int, str]:
    """The tracks that should not count as passing vehicles, each with the reason."""
    tracks = _tracks(boxes)
    # Where frames are far apart, real vehicles have few boxes too.
    fewest = min(FRAGMENT_BOXES, np.quantile([len(rows) for rows in tracks.values()], 0.75) / 4)
    reasons = {}
    for track, rows in tracks.items():
        if len(rows) < fewest:
            reasons[track] = FRAGMENT
        elif len(rows) >= FRAGMENT_BOXES and _never_moves(boxes.edges[rows]):
            reasons[track] = STILL
    return reasons if len(reasons) < len(tracks) else {}  # at a barrier, say, every vehicle stands still
