"""link: from two cameras' tracks to links, travel times and the through share, with no labels."""

import os
from pathlib import Path

import numpy as np

from pipeline.datasets.dates import ORDERS
from pipeline.datasets.decisions import read_decisions
from pipeline.datasets.sightings import Camera, read_cameras
from pipeline.errors import SameviewError, listing, log
from pipeline.inference.link import summary
from pipeline.inference.link.clocks import require_overlap
from pipeline.inference.link.durations import Duration, Travel, read_interval, read_offset, read_travel
from pipeline.inference.link.matching import Matching, match
from pipeline.inference.link.scores import score_tracks
from pipeline.inference.scoring import PathLike, Scorer
from pipeline.reporting.study import Link, Study

MAX_TRACKS, MAX_UNTIMED_TRACKS = 200_000, 30_000  # at each camera
NEAR_MISS = 0.1  # the least probability of a pair that is worth a review
FEW_LINKS = 0.01  # as a share of the tracks


def _times(camera: Camera) -> np.ndarray:
    return np.array([track.time for track in camera.tracks], float)


def _require_size(cameras: tuple[Camera, Camera], timed: bool) -> None:
    limit = MAX_TRACKS if timed else MAX_UNTIMED_TRACKS
    for camera in cameras:
        if len(camera.tracks) > limit:
            raise SameviewError(
                f"{camera.source} has {len(camera.tracks):,} tracks, over the limit of {limit:,} for a study "
                f"{'with' if timed else 'without'} times. Link a shorter stretch of time."
            )


def _require_two_cameras(a: Camera, b: Camera) -> None:
    """One file at one time would be linked to itself, and pass for a vehicle that took no time at all."""
    at_a = {(crop, track.time) for track in a.tracks for crop in track.crops}
    shared = [crop for track in b.tracks for crop in track.crops if (crop, track.time) in at_a]
    if shared or os.path.samefile(a.source, b.source):
        raise SameviewError(
            f"{a.source} and {b.source} hold the same crops, such as {(shared or b.tracks[0].crops)[0]}. "
            "Give each camera a folder or a manifest of its own."
        )


def _departures(
    matching: Matching, count: int, usable: np.ndarray, times: tuple[np.ndarray, ...]
) -> summary.Departures:
    accepted = matching.accepted
    rows, columns = matching.rows[accepted], matching.columns[accepted]
    seconds, watched = np.full(count, np.nan), np.isin(np.arange(count), usable).astype(float)
    watched[rows] = 1
    if times:
        seconds[rows] = times[1][columns] - times[0][rows]
        watched *= summary.watched(times[0], times[1], seconds)
    # Where it is in doubt whether the cameras share any vehicle, the likeliest pairs still widen the interval.
    possible = np.where(matching.if_shared > 0.5, matching.if_shared, matching.probability)
    return summary.Departures(
        matched=np.bincount(matching.rows, matching.probability * accepted.any(), count),
        wrong=np.bincount(rows, 1 - matching.probability[accepted], count),
        overlooked=np.bincount(matching.rows, possible * ~accepted, count),
        seconds=seconds,
        linked=np.isin(np.arange(count), rows),
        watched=watched,
        visible=matching.visible,
    )


def _links(matching: Matching, which: np.ndarray, a: Camera, b: Camera, times: tuple[np.ndarray, ...]) -> list[Link]:
    links = []
    for row, column, probability in sorted(
        zip(matching.rows[which], matching.columns[which], matching.probability[which])
    ):
        first, second = a.tracks[row], b.tracks[column]
        seconds = round(float(times[1][column] - times[0][row]), 3) if times else None
        stamps = first.stamp or None, second.stamp or None
        links.append(Link(first.name, second.name, *stamps, seconds, round(float(probability), 6)))
    return links


def _unusable_notes(cameras: tuple[Camera, Camera], usable: tuple[np.ndarray, np.ndarray]) -> list[str]:
    notes = []
    for camera, own in zip(cameras, usable):
        if names := [camera.tracks[track].name for track in np.setdiff1d(np.arange(len(camera.tracks)), own)]:
            notes.append(
                f"In {camera.source}, {len(names):,} of {len(camera.tracks):,} tracks have no crop that is readable "
                f"and shows a vehicle clearly. They are counted, but not linked:{listing(names, 5)}"
            )
    return notes


def _notes(matching: Matching, links: int, tracks: int) -> list[str]:
    notes = list(matching.notes)
    if links < FEW_LINKS * tracks and not notes:
        notes.append(
            f"The cameras seem to share no vehicles: {'under 1% of the tracks' if links else 'no tracks'} are linked. "
            "Check that they watch the same traffic at the same time, and see the same side of it."
        )
    if not matching.on_site:
        notes.append("There are too few vehicles to calibrate on this site, so the model's own calibration is used.")
    return notes


def link(
    scorer: Scorer,
    a: PathLike,
    b: PathLike,
    travel: Travel | None = None,
    interval: Duration = "15m",
    reviewed: PathLike | None = None,
    date_order: str | None = None,
    clock_offset: Duration = 0,
) -> Study:
    """As `Verifier.link` describes it."""
    if date_order not in (None, *ORDERS):
        raise SameviewError(f"--date-order is {date_order!r}. Give dmy, mdy or ymd.")
    window = None if travel is None else read_travel(travel)
    length, offset = read_interval(interval), read_offset(clock_offset)
    first, second, clock = read_cameras(a, b, date_order)
    _require_two_cameras(first, second)
    cameras, timed = (first, second), first.timed and second.timed
    times = (_times(first), _times(second) - offset) if timed else ()
    if timed:
        require_overlap(cameras, times, window)
        edges = summary.interval_edges(times, clock, length)
    elif window or offset:
        untimed = second if first.timed else first
        raise SameviewError(f"{untimed.source} has no times. Add them, or leave out --travel and --clock-offset.")
    _require_size(cameras, timed)
    decisions = read_decisions(Path(reviewed), first, second) if reviewed else {}

    scores = score_tracks(scorer, cameras, times, window)
    matching = match(scores, times, window, decisions)

    counts, accepted = (len(first.tracks), len(second.tracks)), matching.accepted
    found = _departures(matching, counts[0], scores.usable[0], times)
    whole = summary.interval(found, slice(None), counts[1], None, None)
    notes = _unusable_notes(cameras, scores.usable) + _notes(matching, whole.links, min(counts))
    for note in notes:
        log.warning(note)
    return Study(
        count0=counts[0],
        count1=counts[1],
        through_share=whole.through_share,
        through_share_low=whole.through_share_low,
        through_share_high=whole.through_share_high,
        expected_wrong=whole.expected_wrong,
        expected_missed=round(found.missed(slice(None)), 2),
        clock_behind_seconds=matching.behind,
        calibration="site" if matching.on_site else "model",
        model=scorer.title,
        notes=notes,
        intervals=summary.intervals(found, times, edges, clock) if timed else [whole],
        links=_links(matching, accepted, first, second, times),
        near_misses=_links(matching, ~accepted & (matching.if_shared > NEAR_MISS), first, second, times),
        decisions={(first.tracks[i].name, second.tracks[j].name): same for (i, j), same in decisions.items()},
        cameras=cameras,
        clock=clock,
        edges=edges.tolist() if timed else [],
    )
