"""link, on simulated tracks and times, with a stand-in for the model."""

import json
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from pipeline import SameviewError
from pipeline.datasets.decisions import read_decisions
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.sightings import Camera, Track
from pipeline.datasets.synthetic_study import Traffic
from pipeline.inference.link import link
from pipeline.inference.link.durations import read_interval, read_travel
from pipeline.reporting.study import links_csv, manifest_csv, summary_csv, summary_json
from tests.link_stand_in import StandIn, cameras


def study_of(times, timed=True, **options):
    return link(StandIn(), *cameras(times, timed=timed), **options)


def accuracy(study, times):
    """The lesser of precision and recall."""
    right = sum(found.track0[1:] == found.track1[1:] for found in study)
    return right / max(len(study), np.isfinite(times).all(0).sum())


def assert_medians(study, times, length=900):
    travel = times[1] - times[0]
    for number, row in enumerate(study.intervals):
        if len(own := travel[(times[0] // length == number) & np.isfinite(travel)]):
            assert row.median_seconds == pytest.approx(np.median(own), rel=0.05)


def test_a_queue_is_followed_and_the_table_adds_up():
    times = Traffic(seconds=5400, queue=(1800, 3600)).times(600)
    study = study_of(times)
    assert accuracy(study, times) >= 0.98
    assert_medians(study, times)
    assert (study.calibration, study.notes, study.clock_behind_seconds) == ("site", [], None)
    assert study.through_share == pytest.approx(0.5, abs=0.02)
    assert 0.45 < study.through_share_low < 0.5 < study.through_share_high < 0.55
    totals = [sum(getattr(row, name) for row in study.intervals) for name in ("count0", "count1", "links")]
    assert totals == [400, 400, len(study)]
    assert study.intervals[1].start == "2026-03-04T07:15:00.000"
    assert len({found.track0 for found in study}) == len({found.track1 for found in study}) == len(study)


def test_times_find_more_than_looks_alone_and_the_doubt_is_honest():
    times = Traffic(seconds=1800).times(600)
    timed, untimed = (link(StandIn(noise=0.9), *cameras(times, timed=given)) for given in (True, False))
    assert accuracy(timed, times) > accuracy(untimed, times) + 0.05
    assert (untimed.links[0].seconds, untimed.links[0].time0, len(untimed.intervals)) == (None, None, 1)
    for study in (timed, untimed):
        wrong = sum(found.track0[1:] != found.track1[1:] for found in study)
        assert wrong / 2 - 1 < study.expected_wrong < 2 * wrong + 1
        assert study.through_share_low < 0.5 < study.through_share_high


def test_a_large_study_finds_its_own_window_at_a_fixed_cost_for_each_track():
    """The queue's half hour lies beyond a thousand other vehicles."""
    times = Traffic(seconds=5400, travel=600, scatter=0.1, queue=(1800, 3600)).times(4500)
    study = link(scorer := StandIn(), *cameras(times))
    assert accuracy(study, times) >= 0.96
    assert_medians(study, times)
    assert study.through_share_low < 0.5 < study.through_share_high
    assert scorer.work["similarities"] < 500 * study.count0
    assert scorer.work["log_odds"] < 16 * study.count0


@pytest.mark.parametrize("timed", [True, False])
def test_cameras_that_share_nothing_say_so(timed):
    study = study_of(Traffic(share=0).times(300), timed)
    assert len(study) == 0
    assert "share no vehicles" in study.notes[0]
    assert study.through_share_low == 0 <= study.through_share < 0.01


def test_the_share_allows_for_the_time_that_b_was_not_recording():
    times = Traffic(travel=400, scatter=0.15).times(750)
    times[1, (times[1] > 3600) | ((times[1] > 1500) & (times[1] < 2100))] = np.nan
    study = study_of(times)
    assert len(study) / study.count0 < 0.4
    assert study.through_share == pytest.approx(0.5, abs=0.05)  # those that B saw are a sample
    assert study.through_share_low < 0.5 < study.through_share_high


@pytest.mark.parametrize("travel", [None, "20..300"])
def test_a_clock_that_is_behind_is_reported_and_can_be_mended(travel):
    times = Traffic().times(200)
    wrong = times - [[0], [100]]
    study = study_of(wrong, travel=travel)
    assert accuracy(study, times) >= 0.97
    assert "clock offset" in study.notes[0]
    assert 50 < study.clock_behind_seconds < 100
    mended = study_of(wrong, travel=travel, clock_offset="-100s")
    assert mended.notes == []
    assert_medians(mended, times)


def test_no_link_arrives_before_it_left():
    times = Traffic().times(200)
    early = np.flatnonzero(np.isfinite(times).all(0) & (times[0] > 1800))[::2]
    times[1, early] = times[0, early] - 1800
    study = study_of(times)
    assert min(found.seconds for found in study) > 0
    assert (study.notes, len(study) > 45) == ([], True)
    alone = study_of(np.array([[100.0], [40.0]]))
    assert (len(alone), "arrive before they leave" in alone.notes[0]) == (0, True)


@pytest.mark.parametrize("vehicles", [4, 90])
def test_tracks_may_all_have_one_time(vehicles):
    times = 0 * Traffic().times(vehicles) + [[0], [60]]
    study = study_of(times)
    assert accuracy(study, times) >= 0.95
    assert study.through_share == pytest.approx(len(study) / study.count0, abs=0.05)


def test_travel_limits_the_links_and_says_what_it_cut_off():
    study = study_of(Traffic(queue=(900, 2700), scatter=0.1).times(200), travel="30s..2m")
    assert 20 < len(study) < 50
    assert max(found.seconds for found in study) <= 120
    assert "--travel leaves out" in study.notes[0]


def test_a_long_track_has_no_advantage_and_only_its_best_crops_are_extracted():
    times = Traffic().times(150)
    decoy = int(np.flatnonzero(np.isnan(times[0]))[0])

    def names(camera, vehicle):
        own = [f"{vehicle}-{camera}.jpg"]
        return [f"{other}-decoy.jpg" for other in range(150, 350)] if vehicle == decoy else own

    study = link(scorer := StandIn(), *cameras(times, names))
    assert scorer.work["crops"] == 202
    assert f"b{decoy}" not in {found.track1 for found in study}
    assert accuracy(study, times) >= 0.98


def test_a_vehicle_that_was_tracked_twice_is_linked_once():
    times = Traffic(share=1, seconds=60).times(3)
    a, b = cameras(times)
    b.write_text(b.read_text() + b.read_text().splitlines()[1].replace("0-1.jpg,b0", "0-1-again.jpg,again"))
    Path("0-1-again.jpg").touch()
    links = {found.track0: found.probability for found in link(StandIn(noise=0), a, b)}
    assert links == pytest.approx({"a0": 0.5, "a1": 1, "a2": 1}, abs=0.01)


def test_a_hidden_crop_does_not_lose_its_track():
    def names(camera, vehicle):
        return [f"{vehicle + 500 * (camera + 1) * (crop == camera)}-{camera}-{crop}.jpg" for crop in range(3)]

    times = Traffic().times(150)
    assert accuracy(link(StandIn(), *cameras(times, names)), times) >= 0.96


@pytest.mark.parametrize("flaw", ["unreadable", "poor"])
def test_tracks_with_no_usable_crop_are_counted_but_do_not_lower_the_share(flaw, caplog):
    def names(camera, vehicle):
        return [f"{vehicle}-{camera}-{('blank', flaw)[camera] if vehicle % 7 == camera else ''}.jpg"]

    study = link(StandIn(), *cameras(Traffic().times(450), names))
    assert (study.count0, len(study) < 125) == (300, True)
    assert study.through_share == pytest.approx(0.5, abs=0.04)
    assert "counted, but not linked" in caplog.text
    assert ["counted, but not linked" in note for note in study.notes] == [True, True]


def test_tracks_of_empty_road_at_b_do_not_raise_the_share():
    times = Traffic().times(450)

    def names(camera, vehicle):
        return [f"{vehicle}-{camera}-{'blank' if np.isnan(times[0, vehicle]) else ''}.jpg"]

    assert link(StandIn(), *cameras(times, names)).through_share == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("vehicles", [1, 2, 9])
def test_too_few_vehicles_fall_back_on_the_model(vehicles):
    times = Traffic(seconds=100).times(vehicles)
    study = study_of(times)
    assert (accuracy(study, times), study.calibration) == (1, "model")
    assert "too few" in study.notes[0]
    json.loads(summary_json(study), parse_constant=pytest.fail)


def test_a_second_run_scores_nothing_until_the_tracks_change():
    times = Traffic().times(90)
    first = link(StandIn(), *(given := cameras(times)))
    again = link(scorer := StandIn(), *given, interval="30m")
    assert (again.links, set(scorer.work)) == (first.links, {"crops"})
    next(Path("cache/links").iterdir()).write_text("damaged")
    assert link(StandIn(), *given).links == first.links
    link(scorer, *cameras(times[:, 1:]))
    assert scorer.work["log_odds"]


def test_decisions_are_honoured_and_become_a_manifest():
    times = Traffic().times(90)
    before = study_of(times)
    rejected, displaced, kept = before.links[:3]
    stranger = f"b{np.flatnonzero(np.isnan(times[0]))[0]}"
    rows = [
        (rejected.track0, rejected.track1, "Reject"),
        (displaced.track0, stranger, "yes"),
        (kept.track0, kept.track1, ""),
    ]
    Path("seen.csv").write_text("\n".join(map(";".join, [("Track0", "Track1", "Decision"), *rows])))
    after = study_of(times, reviewed="seen.csv")
    partners = {found.track0: (found.track1, found.probability) for found in after}
    assert rejected.track0 not in partners
    assert partners[displaced.track0] == (stranger, 1)
    assert len(after) == len(before) - 1

    Path("labelled.csv").write_text(manifest_csv(after))
    records = read_dataset(Path("labelled.csv")).records
    assert [(record.vehicle, record.camera) for record in records] == [("reviewed-1", "a"), ("reviewed-1", "b")]


def test_decisions_survive_a_spreadsheet():
    camera = Camera("a", [Track(name, ()) for name in ("007", "=x", "é", "08", "8")], timed=False)
    Path("seen.csv").write_text("track0,track1,decision\n7,'=x,TRUE\ne\u0301,8,0\n", encoding="utf-8-sig")
    assert read_decisions(Path("seen.csv"), camera, camera) == {(0, 1): True, (2, 4): False}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a0,b9,accept", "line 2: b.csv has no track 'b9'"),
        ("a0,b0,perhaps", "line 2: the decision is 'perhaps'"),
        ("a0,b0,accept\na0,b0,reject", "line 3: line 2 decides this pair the other way"),
        ("a0,b0,accept\na1,b0,accept", "line 3: track 'b0' is also accepted on line 2"),
        ("a0,b0,", "has no decisions"),
    ],
)
def test_bad_decisions_are_refused_before_any_work(rows, cause):
    Path("seen.csv").write_text(f"track0,track1,decision\n{rows}\n")
    with pytest.raises(SameviewError, match=cause):
        link(None, *cameras(Traffic(share=1, seconds=60).times(2)), reviewed="seen.csv")


def test_impossible_studies_are_refused_before_any_work():
    times = Traffic(share=1, seconds=60).times(4)
    for shift in (7200, -7200):
        with pytest.raises(SameviewError, match=r"never overlap in time: a\.csv runs from 2026-03-04T07:00"):
            link(None, *cameras(times + np.array([[0], [shift]])))
    assert len(study_of(times + np.array([[0], [7200]]), travel="1h..3h")) == 4
    with pytest.raises(SameviewError, match=r"a\.csv has no times"):
        link(None, *cameras(times, timed=False), travel="0..60")
    with pytest.raises(SameviewError, match="over the limit of 100,000 intervals"):
        link(None, *cameras(times + np.array([0, 0, 0, 2e5])), interval="1s")


@pytest.mark.parametrize("timed", [True, False])
def test_a_camera_is_not_linked_with_itself(timed):
    a, _ = cameras(Traffic().times(6), timed=timed)
    Path("copy.csv").write_text(a.read_text())
    Path("here").symlink_to(".")
    for same in (a, "copy.csv", Path("here", a.name)):
        with pytest.raises(SameviewError, match="hold the same crops"):
            link(None, a, same)


def test_lengths_of_time():
    assert [read_interval(given) for given in ("15m", "0.25 H", "900", 900, timedelta(minutes=15))] == 5 * [900]
    assert [read_travel(given) for given in ("30..120", "30s..2min", (30, "2m"))] == 3 * [(30, 120)]
    assert (read_travel("..1h"), read_travel("-1m..")) == ((0, 3600), (-60, np.inf))
    for bad in ("15", "0m", "-5m", "soon", float("nan")):
        with pytest.raises(SameviewError, match="--interval"):
            read_interval(bad)
    for bad in ("60", "1..5m", "5m..1m", "a..b"):
        with pytest.raises(SameviewError, match="--travel"):
            read_travel(bad)


def test_results_are_plain_values():
    study = study_of(Traffic().times(60))
    for row in (*study, *study.intervals):
        assert {type(value) for value in asdict(row).values()} <= {str, int, float, type(None)}
    assert links_csv(study).startswith("track0,track1,time0,time1,seconds,probability\na")
    assert summary_csv(study).splitlines()[1].startswith("2026-03-04T07:00:00.000,2026-03-04T07:15:00.000,")
    assert json.loads(summary_json(study))["through_share"] == study.through_share
