"""The four stages, and what the cache saves them from doing again."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.cache.folder import Cache
from pipeline.datasets.synthetic import draw_sample
from pipeline.networks.presets import PRESETS
from pipeline.stages.run_pairs import open_pairs
from pipeline.storage.usage import size_of
from tests.helpers import imports_of, ok, picture, refused, run

EDITED = "camera1/sedan_0000.jpg"


def pair_paths(cache):
    current = Cache(cache).run()
    return [frozenset(current.dataset.records[image].path for image in pair) for pair in current.pairs["images"]]


@pytest.mark.parametrize(("preset", "folder"), [("paper", "weights"), ("aliked", "real_weights")])
def test_presets_run_all_four_stages_and_verify(preset, folder, request, tmp_path):
    draw_sample(tmp_path / "data", 15)
    Image.new("RGB", (50, 40), "white").save("data/camera1/sedan_0000.jpg")
    size = ["--size", 128] * (preset == "paper")
    ok("extract", "data", "--preset", preset, *size, "--weights", request.getfixturevalue(folder))
    ok("match")
    ok("train", "--head", "drnet", "--epochs", 1, "--out", "drnet"), ok("train", "--out", "fusion")
    rows = ok("report", "--format", "json").json
    assert [(row["head"], row["split"], row["preset"]) for row in rows] == [
        (head, split, preset) for head in ("fusion", "drnet,epochs=1") for split in ("val", "easy", "hard")
    ]
    Image.new("RGB", (50, 40), "white").save("blank.png")
    for model in ("drnet", "fusion"):
        verdict = ok("verify", "blank.png", "data/camera1/sedan_0000.jpg", "--model", model, "--json").json
        assert (verdict["same"], verdict["reason"]) == (False, "both images are featureless")
    if preset == "paper":
        sizes = {path.name.split("-")[0]: size_of(path) / 1024 for path in Path("cache").glob("[fp]*/*")}
        assert sizes["superpoint"] / 30 == pytest.approx(131, abs=2)
        assert sizes["lightglue_superpoint"] / len(Cache(Path("cache")).run().pairs) == pytest.approx(34, abs=2)


def test_demo_moves_to_dense_and_says_so(weights, no_hub, monkeypatch):
    monkeypatch.setattr("pipeline.stages.demo.DEMO_HEADS", ("ratio", "fusion"))
    Path("resnet50.safetensors").symlink_to(weights / "resnet50.safetensors")
    done = ok("demo", "--vehicles", 15, "--weights", ".")
    assert "uses the dense preset" in done.err
    assert "fusion  hard   dense" in done.out
    assert "SYNTHETIC" in done.out


def test_a_second_run_loads_no_network(cache, sample):
    for words in (["extract", sample], ["match"], ["status"], ["--help"]):
        assert not imports_of(*words) & {"torch", "onnxruntime", "kornia", "sklearn", "dask"}


def test_an_edited_image_recomputes_itself_and_its_pairs(cache, data):
    ok("extract", data), ok("match")
    before, info = pair_paths(cache), (data / EDITED).stat()
    Image.open(data / EDITED).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(data / EDITED)
    os.utime(data / EDITED, ns=(info.st_atime_ns, info.st_mtime_ns))
    assert "119 cached, 1 to do" in ok("extract", data).err
    assert "Run `sameview match` again" in refused("train")
    own = sum(str(data / EDITED) in pair for pair in before)
    assert f"{len(before) - own} cached, {own} to do" in ok("match").err
    assert pair_paths(cache) == before


def test_moved_and_renamed_images_recompute_nothing(cache, data):
    (data / "camera1").rename(data / "north gate")
    (data / "manifest.csv").write_text((data / "manifest.csv").read_text().replace("camera1/", "north gate/"))
    ok("train", "--head", "ratio")
    assert "120 cached, 0 to do" in ok("extract", data).err
    assert " 0 to do" in ok("match", "--device", "cpu").err
    assert "ratio" in ok("report").out


def test_a_larger_pool_matches_only_the_new_pairs(cache):
    before = set(pair_paths(cache))
    assert f"{len(before)} cached" in ok("match", "--train-pairs", 200).err
    assert before < set(pair_paths(cache))


def test_match_remembers_the_pairs_apart_from_the_matchers_settings(cache):
    ok("match", "--train-pairs", 20)
    assert "k 8, points 256. Pairs: train 20," in ok("match", "--k", 8).err
    assert "k 8, points 256. Pairs: train 20," in ok("match", "--seed", 0).err
    assert "k 32, points 256. Pairs: train 76," in ok("match", "--defaults").err


def test_pairs_writes_what_match_draws_and_match_takes_it_back(cache, sample):
    rows = ok("pairs", sample, "--cache", "none").rows
    assert list(rows[0]) == ["image0", "image1", "same", "kind", "split"]
    assert [frozenset((row["image0"], row["image1"])) for row in rows] == pair_paths(cache)
    drawn = Cache(cache).run().pairs
    ok("pairs", sample, "--out", "pairs.csv")
    assert " 0 to do" in ok("match", "--pairs", "pairs.csv").err
    assert np.array_equal(Cache(cache).run().pairs, drawn)

    with open("pairs.csv", "a") as file:
        file.write(f"{rows[0]['image0']},{rows[-1]['image0']},0,random,hard\n")
    assert "Keep each vehicle in one split" in refused("match", "--pairs", "pairs.csv")


def test_bad_files_are_named_and_the_rest_goes_on(cache, data):
    bad = [data / f"camera2/truck_00{number}4.jpg" for number in range(3)]
    for path, content in zip(bad, (b"", b"<html>", bad[2].read_bytes()[:900])):
        path.write_bytes(content)
    for command in ("pairs", "extract"):
        message = ok(command, data).err
        assert all(path.name in message for path in bad)
    ok("match")
    assert "Images left out: 3" in ok("train", "--head", "ratio").out


def test_one_picture_under_two_vehicles_is_in_no_split(cache, data):
    shutil.copy(data / EDITED, data / "camera1/suv_0001.jpg")
    done = ok("pairs", data)
    assert "line 2" in done.err
    assert "line 4" in done.err
    assert EDITED not in done.out
    assert "camera1/suv_0001.jpg" not in done.out


def test_a_pair_record_points_at_its_images_features(matched):
    pairs = open_pairs(Cache(matched), Cache(matched).run())[:5]
    indices = pairs.pair("indices")
    assert np.array_equal(np.take_along_axis(pairs.image("positions"), indices[..., None], 2), pairs.pair("positions"))
    assert np.array_equal(np.take_along_axis(pairs.pair("match_scores"), indices[:, 0], 1), pairs.pair("scores")[:, 0])


@pytest.mark.parametrize("words", [["match"], ["train"], ["report"], ["check"], ["prune"]])
def test_commands_before_extract(words):
    assert "sameview extract DATA" in refused(*words)
    assert not os.listdir()


def test_other_bad_input(weights):
    for name in ("a/1.png", "a/2.png", "b/1.png", "b/2.png"):
        picture(f"few/{name}")
    assert "does not exist" in refused("extract", "absent")
    assert "--weights" in refused("extract", "few", "--weights", "absent")
    assert "multiple of 32" in refused("extract", "few", "--size", 100)
    assert "Give auto, cpu" in refused("extract", "few", "--preset", "dense", "--weights", weights, "--device", "tpu")
    ok("extract", "few", "--preset", "dense", "--weights", weights)
    assert "Run `sameview match` first" in refused("train")
    assert "Too few vehicles" in refused("match")
    assert "4 cached" in ok("extract", "few").err


def test_a_preset_added_at_run_time(cache, sample, monkeypatch):
    assert "not one of paper, aliked, dense" in refused("extract", sample, "--preset", "mine")
    monkeypatch.setitem(PRESETS, "mine", PRESETS["dense"])
    assert "Preset mine" in ok("extract", sample, "--preset", "Mine").err


def test_levels_reach_extract_and_pairs(cache, sample):
    for path in sample.glob("camera*/*.jpg"):
        (track := Path("tree", path.parent.name, path.stem)).mkdir(parents=True)
        shutil.copy(path, track)
    for command in ("pairs", "extract"):
        assert "60 vehicles, 2 cameras" in ok(command, "tree", "--levels", "camera, vehicle").err
        assert "120 vehicles" in run(command, "tree", "--levels", "group,vehicle").err
