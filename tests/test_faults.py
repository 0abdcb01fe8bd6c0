"""Crashes, full disks, damage and competing commands."""

import errno
import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.kills import contents, kill_and_resume
from pipeline.datasets.synthetic import draw_sample
from pipeline.storage.files import files_in, remove
from tests.helpers import ROOT, flip_a_bit, ok, refused


def command(*words, **options):
    return subprocess.run(
        [sys.executable, ROOT / "cli.py", *map(str, words)], capture_output=True, text=True, **options
    )


def test_kills(tmp_path, weights):
    draw_sample(tmp_path / "data", 20)
    hits = kill_and_resume(tmp_path / "data", tmp_path, weights, kills=3, seed=1, epochs=4)
    assert hits.total() == 3


@pytest.mark.parametrize("harm", [flip_a_bit, lambda path: os.truncate(path, 1000), remove])
@pytest.mark.parametrize("stage", ["extract", "match"])
def test_a_harmed_shard_is_named_and_rebuilt(stage, harm, cache, matched, sample):
    shard = min(cache.glob("features/*/*.h5" if stage == "extract" else "pairs/*/*.zarr"))
    harm(Path(max(files_in(shard), key=os.path.getsize)))
    assert shard.name in refused("check")
    assert f"sameview {stage}" in refused("train", "--head", "ratio")
    assert shard.name in ok(stage, *[sample] * (stage == "extract")).err
    assert contents(cache) == contents(matched)
    assert "are whole" in ok("check").out


@pytest.mark.parametrize("name", ["sameview.json", "datasets/*.npz", "runs/*/pairs.npz"])
def test_damaged_bookkeeping_costs_no_shard(name, cache, sample, weights):
    flip_a_bit(path := next(cache.glob(name)))
    assert f"{path.name} is damaged" in refused("train")
    path.unlink()
    assert " 0 to do" in ok("extract", sample, "--preset", "dense", "--weights", weights).err
    assert " 0 to do" in ok("match").err
    ok("train", "--head", "ratio")


@pytest.mark.parametrize("stage", ["extract", "match", "train"])
def test_a_full_disk(stage, cache, data, monkeypatch):
    """The disk fills at each sync in turn, which is where a file system may first say so."""
    picture = data / "camera1/sedan_0000.jpg"
    picture.write_bytes(picture.read_bytes() + b"\0")
    stages = {"extract": ["extract", data], "match": ["match"], "train": ["train", "--head", "ratio"]}
    for name in list(stages)[: list(stages).index(stage)]:
        ok(*stages[name])
    shutil.copytree(cache, "undisturbed")
    ok(*stages[stage], "--cache", "undisturbed")
    for allowed in range(4):
        left = iter(range(allowed))

        def sync(descriptor, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "full")

        with monkeypatch.context() as full:
            full.setattr(os, "fsync", sync)
            assert "Free some space" in refused(*stages[stage])
    ok(*stages[stage])
    assert contents(cache) == contents(Path("undisturbed"))
    assert not list(cache.rglob("*.tmp"))


def test_a_write_that_fails_half_way_leaves_no_shard(cache, matched):
    shutil.rmtree(cache / "pairs")
    done = command("match", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert not list(cache.glob("pairs/*/*"))
    ok("match")
    assert contents(cache) == contents(matched)


def test_too_little_room_is_refused_before_any_work(cache, monkeypatch):
    usage = shutil.disk_usage(cache)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=1000))
    assert "only 1000 B free" in refused("match", "--seed", 1)


def test_two_commands_at_once(cache, matched):
    shutil.rmtree(cache / "pairs")
    with ThreadPoolExecutor(2) as pool:
        matches = list(pool.map(command, ["match"] * 2))
        trains = list(pool.map(command, ["train"] * 2))
    assert [done.returncode for done in matches + trains] == [0] * 4
    assert sorted(" 0 to do" in done.stderr for done in matches) == [False, True]
    assert trains[0].stdout == trains[1].stdout == ok("report").out
    assert contents(cache) == contents(matched)


def test_a_moved_cache_needs_no_images(cache, data):
    ok("extract", data), ok("match")
    expected = ok("train", "--head", "ratio").out
    shutil.rmtree(data)
    shutil.copytree(cache, "moved", copy_function=shutil.copy)
    shutil.rmtree(cache)
    assert ok("train", "--head", "ratio", "--cache", "moved").out == expected
    assert "data:image/jpeg" in ok("report", "--format", "html", "--cache", "moved").out


def test_a_read_only_cache_trains_and_reports(cache):
    expected = ok("train", "--head", "ratio").out
    for index in cache.rglob("index.npz"):
        index.unlink()
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    # Without this capability, permissions bind root as well.
    bound = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def reading(*words):
        return subprocess.run([*bound, sys.executable, ROOT / "cli.py", *words], capture_output=True, text=True)

    try:
        if bound and not (
            shutil.which("setpriv") and subprocess.run([*bound, "test", "!", "-w", cache]).returncode == 0
        ):
            pytest.skip("root cannot be kept from writing here")
        assert "Give --out" in reading("train").stderr
        assert reading("train", "--head", "ratio", "--out", "model").stdout == expected
        assert reading("report").stdout == expected
        assert Path("model").exists()
    finally:
        subprocess.run(["chmod", "-R", "u+w", cache], check=True)
