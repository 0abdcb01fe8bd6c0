"""The link command, from drawn crops and a trained model to its outputs."""

import json
from pathlib import Path

from pipeline.datasets.synthetic_study import draw_study
from tests.helpers import ok, refused


def test_a_study_is_linked_reviewed_and_never_overwrites_another_file(model, weights):
    a, b = draw_study(Path("study"), vehicles=12)
    words = "link", a, b, "--model", model, "--weights", weights, "--report", "page.html"
    first = ok(*words, "--summary", "table.json")
    assert list(first.rows[0]) == ["track0", "track1", "time0", "time1", "seconds", "probability"]
    assert all(row["track0"][1:] == row["track1"][1:] for row in first.rows)
    summary = json.loads(Path("table.json").read_text())
    assert summary["links"] == len(first.rows) >= 3
    assert summary["through_share_low"] <= 0.5 <= summary["through_share_high"]

    rejected, accepted = (f"{row['track0']},{row['track1']}" for row in first.rows[:2])
    Path("seen.csv").write_text(f"track0,track1,decision\n{rejected},reject\n{accepted},accept\n")
    for _ in range(2):  # the second time, each output replaces one of its own kind
        ok(*words, "--reviewed", "seen.csv", "--summary", "table.csv", "--manifest", "own.csv", "--out", "links.csv")
    assert rejected not in Path("links.csv").read_text()
    Path("seen.csv").write_text(f"track0,track1,decision\n{rejected},FALSCH\n")
    assert "accepts no pair" in refused(*words, "--reviewed", "seen.csv", "--manifest", "own.csv")
    assert Path("own.csv").read_text().count("reviewed-1") == 2

    for option in ("--out", "--summary", "--report"):
        assert "is not a sameview" in refused(*words, option, "study/manifest.csv")
    assert "--reviewed too" in refused(*words, "--manifest", "own.csv")

    assert "Scores: " in ok("status").out
    ok("check")
    ok("prune", "--yes")
    assert not list(Path("cache/links").iterdir())
    assert "Scores: " not in ok("status").out


def test_a_cluster_links_as_one_machine_does(model, weights):
    from distributed import LocalCluster

    words = "link", *draw_study(Path("study"), vehicles=6), "--model", model, "--weights", weights
    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster:
        spread = ok(*words, "--scheduler", cluster.scheduler_address, "--cache", "shared")
        assert cluster.scheduler.n_tasks > 0
    assert spread.rows == ok(*words).rows != []
