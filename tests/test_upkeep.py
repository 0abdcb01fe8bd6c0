"""status, check and prune."""

import shutil
from pathlib import Path

from benchmarks.kills import contents
from pipeline.storage.files import files_in
from tests.helpers import flip_a_bit, ok, picture, refused


def test_status(cache):
    ok("train", "--head", "ratio")
    text = ok("status").out
    assert all(
        part in text for part in ("120 images, 60 vehicles", "Preset: dense", "120 entries", "ratio.safetensors")
    )
    assert "none yet" in ok("status", "--cache", "empty").out


def test_check_covers_models(cache):
    ok("train", "--head", "ratio")
    flip_a_bit(next(cache.glob("runs/*/ratio.safetensors")))
    assert "ratio.safetensors is damaged" in refused("check")


def test_prune_frees_a_checkpoint_only_once_the_pairs_have_changed(cache):
    (checkpoint := next(cache.glob("runs/*")) / f"drnet.unfinished-{'0' * 16}").mkdir()
    ok("prune", "--yes")
    assert checkpoint.exists()
    ok("match", "--train-pairs", 20), ok("prune", "--yes")
    assert not checkpoint.exists()


def test_prune_asks_first_and_deletes_only_unused_shards(cache, matched):
    ok("match", "--k", 8), ok("train", "--head", "ratio"), ok("match", "--k", 32)
    unused = next(path for path in cache.glob("pairs/*") if not (matched / "pairs" / path.name).exists())
    theirs = [cache / "notes.txt", cache / "features/mine/a.h5", cache / "datasets/mine.npz", unused / "mine.h5"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    before = set(files_in(cache))

    assert "To free: " in ok("prune", typed="n\n").out
    assert "give --yes" in refused("prune")
    assert set(files_in(cache)) == before
    ok("prune", typed="y\n")
    assert all(path.startswith(str(unused)) for path in before - set(files_in(cache)))
    assert list(unused.iterdir()) == [theirs[-1]]
    assert all(path.read_text() == "mine" for path in theirs)
    theirs[-1].unlink()
    unused.rmdir()
    assert contents(cache) == contents(matched)
    assert "Nothing to free" in ok("prune").out
    ok("check")


def test_a_cache_that_only_searched(model, weights):
    picture("gallery/a.png"), picture("gallery/b.png")
    ok("search", picture("query.png"), "gallery", "--model", model, "--weights", weights)
    assert "3 entries" in ok("status").out
    assert "are whole" in ok("check").out
    assert "To free" in ok("prune", "--yes").out
    assert not list(Path("cache").glob("*/*/*"))
    assert "Nothing to free" in ok("prune").out
    ok("check")


def test_prune_leaves_a_copy_of_a_store_and_a_cache_whose_state_is_lost(cache):
    store = next(cache.glob("features/*"))
    copy = shutil.copytree(store, store.with_name(f"old_{store.name}"))
    assert "Nothing to free" in ok("prune", "--yes").out
    (cache / "sameview.json").unlink()
    assert "sameview extract" in refused("prune", "--yes")
    assert len(files_in(copy)) == len(files_in(store)) > 1
