"""No test vehicle is learned from, and no result is replaced in silence."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pipeline.cache.folder import Cache
from pipeline.protocol.pairs import EASY, POSITIVE
from pipeline.protocol.splits import SPLITS, Protocol
from pipeline.stages.leaks import distinct_keys, inflation
from pipeline.stages.results import saved_results
from pipeline.storage.files import write_arrays
from tests.helpers import ok, picture, refused

EXTERNAL = ("train", "--head", "external")


def embeddings(path, run, known, seed=0):
    """A tool that only memorises: the vehicles that it knows get one vector each, and other images get noise."""
    rng, vehicles = np.random.default_rng(seed), run.numbers("vehicle")
    own, noise = rng.normal(size=(2, len(vehicles), 64))
    paths = [record.path for record in run.dataset.records]
    Path(path).parent.mkdir(exist_ok=True)
    np.savez(path, paths=paths, embeddings=np.where(np.isin(paths, list(known))[:, None], own[vehicles], noise))
    return path


def heads():
    return list(dict.fromkeys(row["head"] for row in ok("report", "--format", "json").json))


@pytest.fixture(scope="module")
def _folded(matched, tmp_path_factory):
    ok("match", "--folds", 3, "--cache", folder := shutil.copytree(matched, tmp_path_factory.mktemp("folds") / "cache"))
    return folder


@pytest.fixture
def folded(_folded):
    return Cache(shutil.copytree(_folded, Path("cache"))).run()


def test_pairs_writes_the_folds_that_match_drew(folded, sample):
    paths = [record.path for record in folded.dataset.records]
    drawn = [({paths[a], paths[b]}, SPLITS[split], str(fold)) for (a, b), _, split, fold in folded.pairs.tolist()]
    for words in (["--folds", 3, "--cache", "none"], []):
        rows = ok("pairs", sample, *words).rows
        assert [({row["image0"], row["image1"]}, row["split"], row["fold"]) for row in rows] == drawn
    assert "fold" not in ok("pairs", sample, "--defaults").rows[0]


def test_a_tool_that_memorises_gains_nothing_from_folds(folded, sample):
    rows, files = ok("pairs", sample, "--folds", 3).rows, []
    for fold in range(3):
        learned = [row for row in rows if (row["split"], row["fold"]) == ("train", str(fold))]
        known = {row[side] for row in learned for side in ("image0", "image1")}
        files.append(embeddings(f"fold{fold}.npz", folded, known, fold))

    def given(*names):
        return [*EXTERNAL, *(word for name in names for word in ("--from", name))]

    assert "give --from 3 times" in refused(*given(files[0]))
    assert "give --from 3 times" in refused(*given(*files[:2]))
    assert "are the same" in refused(*given(*[files[0]] * 3))
    assert "order of the folds" in refused(*given(*files[::-1]))
    assert "a file for each fold" in ok(*given(*files)).out
    assert "stated to have learned nothing" in ok(*given(files[0]), "--pretrained", "--name", "leak").out
    auc = {row["head"]: row["auc"] for row in ok("report", "--format", "json").json if row["split"] == "easy"}
    assert auc["external:fold0"] < 0.62 < auc["external:leak"]


def test_an_earlier_releases_external_row_under_folds_is_flagged(folded):
    about = {"name": "external:tool", "remark": "comes from another tool"}
    write_arrays(
        folded.file("external:tool", ".scores.npz"), about, log_odds=np.ones((folded.pairs["split"] > 0).sum())
    )
    assert "inflated if it learned" in ok("report").out


def test_a_match_option_changes_only_itself(folded, sample):
    def options():
        return Cache(Path("cache")).state.match.options

    assert "Keeping --folds 3" in ok("match", "--easy-types", "sedan,suv", "--train-pairs", 8).err
    ok("match", "--seed", 1)
    assert options().protocol == Protocol(8, ("sedan", "suv"), 1, 3)
    ok("pairs", sample, "--defaults", "--out", "pairs.csv"), ok("match", "--pairs", "pairs.csv")
    assert "in place of those in" in ok("match", "--folds", 1, "--easy-types", "").err
    assert (options().protocol, options().pairs) == (Protocol(8, (), 1, 1), None)
    ok("match", "--defaults", "--train-pairs", 8)
    assert options().protocol == Protocol(8)


def test_pairs_leaves_the_list_that_match_was_given(cache, sample):
    ok("pairs", sample, "--out", "pairs.csv"), ok("match", "--pairs", "pairs.csv")
    ok("pairs", sample, "--out", "pairs.csv")
    Path("pairs.csv").write_text(edited := "".join(Path("pairs.csv").read_text().splitlines(True)[:-2]))
    assert "match --pairs" in refused("pairs", sample, "--out", "pairs.csv")
    assert Path("pairs.csv").read_text() == edited


def test_pairs_follows_the_list_that_match_was_given(cache, data):
    ok("extract", data), ok("pairs", data, "--seed", 5, "--train-pairs", 8, "--out", "own.csv")
    ok("match", "--pairs", "own.csv")
    own = Path("own.csv").read_text()
    Path("own.csv").rename("away.csv")
    assert ok("pairs", data).out == own != ok("pairs", data, "--defaults").out
    Path("away.csv").rename("own.csv")
    with (data / "manifest.csv").open("a") as manifest:
        manifest.write(f"{picture(data / 'new.png')},new,camera1,sedan,red\n")
    assert ok("pairs", data).out == own


def test_pairs_and_match_find_the_same_lookalikes_in_drafted_images(weights):
    for number in range(48):
        picture(f"set/{number // 2}/{number}.jpg", size=(256, 256))
    ok("extract", "set", "--preset", "fast", "--weights", weights)
    picture("set/0/0.jpg", seed=0, size=(256, 256))  # so that the cache lacks a thumbnail
    from_files = ok("pairs", "set").out
    ok("extract", "set")
    from_stored = ok("pairs", "set").out
    ok("match")
    assert from_files == from_stored == ok("pairs", "set").out != ok("pairs", "set", "--cache", "none").out

    def unordered(rows):
        return [{row["image0"], row["image1"]} for row in rows]

    drawn = unordered(ok("pairs", "set").rows)
    picture("set/1/2.jpg", seed=1, size=(256, 256))
    assert unordered(ok("pairs", "set").rows) == drawn  # one edit keeps the last draw, as it does in match


def test_each_seed_and_schedule_is_kept(cache):
    for words in (["--seed", 10], [], ["--seed", 2]):
        ok("train", "--head", "ratio", *words)
    for words in (["--epochs", 1], ["--epochs", 2, "--seed", 1]):
        ok("train", "--head", "bot", *words)
    expected = ["ratio", "ratio,seed=2", "ratio,seed=10", "bot,epochs=1", "bot,epochs=2,seed=1"]
    assert heads() == expected
    run = Cache(cache).run()
    assert {path.stem for path in run.folder.glob("*.safetensors")} == set(expected)
    recorded = [(result.seed, result.epochs) for result in saved_results(run)]
    assert recorded == [(0, None), (2, None), (10, None), (0, 1), (1, 2)]


def test_two_files_of_one_stem_are_two_rows(cache):
    run = Cache(cache).run()
    paths = [record.path for record in run.dataset.records]
    for seed, name in enumerate(["a/tool.npz", "b/tool.npz"]):
        for _ in range(2):
            assert "replaces" not in ok(*EXTERNAL, "--from", embeddings(name, run, paths[::2], seed)).err
    assert heads() == ["external:b/tool.npz", "external:tool"]
    assert "replaces the row external:tool" in ok(*EXTERNAL, "--from", embeddings("a/tool.npz", run, paths)).err


def test_another_image_of_a_test_vehicle_inflates_the_figures(matched):
    run = Cache(matched).run()
    positive = run.pairs[(run.pairs["split"] == EASY) & (run.pairs["kind"] == POSITIVE)][:1]
    learned, tested = positive["images"][0]
    positive["images"] = tested  # so that no test pair holds the learned image itself
    assert "1 of these test vehicles" in inflation(replace(run, pairs=positive), distinct_keys(run, learned))
    assert not inflation(run, distinct_keys(run, run.pairs["images"][run.pairs["split"] < EASY]))
