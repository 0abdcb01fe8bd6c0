"""The fast preset, the patches head, and the built-in model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from pipeline import SameviewError, Verifier
from pipeline.datasets.synthetic import draw_sample
from pipeline.heads.model import BUILT_IN, Model
from pipeline.networks.locating import WeightsUnavailable
from pipeline.networks.patches import alignment, framer
from pipeline.networks.patches.maps import cells
from tests.helpers import OPEN_SET, imports_of, ok, refused


@pytest.fixture(scope="module")
def built_in():
    try:
        return Verifier.load()
    except WeightsUnavailable:
        pytest.skip("the hub does not serve ResNet-18")


@pytest.fixture(scope="module")
def cameras(tmp_path_factory):
    draw_sample(folder := tmp_path_factory.mktemp("drawn"), 15, seed=3)
    return [sorted((folder / name).iterdir()) for name in ("camera1", "camera2")]


def road(seed):
    """Asphalt with one lane marking, and each frame's own noise."""
    pixels = np.random.default_rng(seed).normal(110, 4, (120, 120, 1)).repeat(3, 2)
    pixels[10:80, 55:62] = 235
    return pixels.astype("u1")


def test_warp_is_grid_sample():
    torch.manual_seed(0)
    maps, at = torch.randn(3, 5, 8, 8), 1.3 * (2 * torch.rand(3, 6, 6, 2) - 1)
    expected = F.grid_sample(maps, at, padding_mode="border", align_corners=False)
    assert torch.allclose(alignment.warp(maps, at), expected, atol=1e-2)


def test_a_box_is_cut_out_as_pillow_does():
    pixels = np.random.default_rng(0).random((48, 48), "f4")
    found = framer.cut_out(torch.tensor(pixels)[None, None], torch.tensor([[[-0.5, -0.75], [0.75, 0.25]]]), 16)
    expected = Image.fromarray(pixels).resize((16, 16), Image.Resampling.BILINEAR, (12, 6, 42, 30))
    assert found[0, 0].numpy() == pytest.approx(np.asarray(expected), abs=1e-4)


def test_alignment_recovers_a_shift_and_a_stretch():
    torch.manual_seed(0)
    field = F.interpolate(torch.randn(1, 48, 12, 12), size=128, mode="bicubic")

    def seen(side, scale, shift):
        return alignment.warp(field, (scale * cells(side) + shift).view(1, side, side, 2))

    patches, detail = (torch.cat([seen(side, 0.7, 0.1), seen(side, 0.84, 0.0)]) for side in (16, 32))
    aligner = alignment.Aligner()
    found = aligner(F.normalize(patches.flatten(2).mT, dim=-1), torch.ones(2, 256), detail[:, :16])
    truth = ((0.7 * cells(32) + 0.1) / 0.84).view(32, 32, 2)
    assert (aligner.landing(found.flow)[0] - truth).abs().median() < 0.01  # a sixth of a fine cell


def test_the_built_in_model_is_small_and_holds_only_what_was_learned():
    assert BUILT_IN.stat().st_size < 3 * 10**6
    trunk = {name.split(".")[1] for name in Model.load(BUILT_IN).head.encoder.arrays if name.startswith("trunk.")}
    assert trunk == {"layer1", "layer2"}


def test_it_answers_with_no_model_and_no_torch(built_in, cameras):
    a, b = cameras[0][0], cameras[1][0]
    answer = ok("verify", a, b, "--json").json
    assert (answer["same"], answer["model"]) == (True, built_in.model)
    assert built_in.model.startswith("built-in (patches, version ")
    assert built_in.verify(a, b) == built_in.verify(b, a)
    assert not built_in.verify(a, cameras[1][-1]).same
    assert not imports_of("verify", a, b) & {"torch", "scipy"}
    rows = ok("search", a.parent, b.parent, "--top", 1).rows
    assert [row["image"] for row in rows] == list(map(str, cameras[1]))


def test_torch_gives_the_compiled_answer(built_in, cameras, monkeypatch):
    pair = cameras[0][0], cameras[1][1]
    compiled = built_in.verify(*pair).probability
    monkeypatch.setenv("SAMEVIEW_RUNTIME", "torch")
    assert built_in.verify(*pair).probability == pytest.approx(compiled, abs=0.01)


def test_one_to_one_takes_one_of_many_frames_of_a_vehicle(built_in, cameras):
    car = Image.open(cameras[0][0])
    frames = [car.crop((k, 0, *car.size)) for k in range(4)]
    assert [match.image for match in built_in.search(frames, cameras[1], one_to_one=True)] == [str(cameras[1][0])]
    assert [match.query for match in built_in.search(cameras[1], frames, one_to_one=True)] == [str(cameras[1][0])]


def test_crops_too_poor_to_tell_cost_one_to_one_no_match(built_in, cameras):
    specks = [Image.open(path).resize((6, 6), Image.Resampling.BILINEAR) for path in cameras[1]]
    alone = built_in.search(cameras[0], cameras[1][:8], one_to_one=True)
    assert built_in.search(cameras[0], cameras[1][:8] + specks, one_to_one=True) == alone != []


def test_an_empty_road_is_no_vehicle(built_in):
    verdict = built_in.verify(road(0), road(1))
    assert (verdict.same, verdict.reason) == (False, "both images show no vehicle")
    assert verdict.probability < 0.01


def test_a_crop_too_poor_to_tell_stays_near_a_half(built_in, cameras):
    speck = Image.open(cameras[1][0]).resize((6, 6), Image.Resampling.BILINEAR)
    for other in (cameras[0][0], cameras[0][5]):
        verdict = built_in.verify(other, speck)
        assert (verdict.same, verdict.reason) == (False, "the second image is too small, blurred or dark to tell")
        assert verdict.probability == pytest.approx(0.5, abs=0.06)


@pytest.mark.skipif(not OPEN_SET.exists(), reason="the open set is absent")
def test_a_shared_background_does_not_make_two_cars_one(built_in):
    scene = Image.open(OPEN_SET / "images/truck_0012_cam2.jpg").crop((0, 0, 280, 280)).resize((320, 320))

    def loose(name):
        frame = scene.copy()
        frame.paste(Image.open(OPEN_SET / f"images/{name}.jpg").resize((160, 160)), (80, 80))
        return frame

    assert built_in.verify(loose("car_0004_cam1"), loose("car_0004_cam2")).same
    assert not built_in.verify(loose("car_0004_cam1"), loose("car_0007_cam2")).same


@pytest.mark.parametrize("order", [1, -1])
def test_explain_marks_the_changed_place(built_in, cameras, order):
    image = Image.open(cameras[0][0]).resize((380, 380))
    changed = image.copy()
    changed.paste(Image.effect_noise((8, 8), 90).resize((90, 90)).convert("RGB"), (100, 150))
    drawn = np.asarray(built_in.explain(*[image, changed][::order])[1], int)
    left = 16 if order == 1 else 412
    rows, columns = np.nonzero((drawn[-396:-16, left : left + 380] == (255, 200, 0)).all(2))
    assert (columns.mean(), rows.mean()) == pytest.approx((145, 195), abs=30)


def test_other_weights_are_refused(weights):
    with pytest.raises(SameviewError, match="does not hold the patches weights"):
        Verifier.load(weights=weights)


def test_users_train_it_from_the_built_in_model_while_their_images_are_there(built_in, cameras, data):
    ok("extract", data, "--preset", "fast")
    ok("match")
    assert "fusion" in ok("train", "--head", "fusion").out
    words = "train", "--head", "patches", "--option", "start=built-in", "--epochs", 1
    ok(*words, "--out", "own")
    rows = [row for row in ok("report", "--format", "json").json if row["head"].startswith("patches")]
    assert next(row["auc"] for row in rows if row["split"] == "hard") > 0.95
    own, shipped = Model.load(Path("own")), Model.load(BUILT_IN)
    assert own.head.encoder.key != shipped.head.encoder.key
    assert set(own.learned_from) > set(shipped.learned_from)
    assert ok("verify", cameras[0][0], cameras[1][0], "--model", "own", "--json").json["same"]

    shutil.rmtree(data)
    assert "are gone or changed" in refused(*words)
    ok("score", "--model", "own")  # its features are cached
    scored = [row for row in json.loads(ok("report", "--format", "json").out) if row["head"] == "patches:own"]
    assert [row["accuracy"] for row in scored] == [row["accuracy"] for row in rows]


def test_the_demo_ends_with_the_built_in_model_and_a_study(built_in, monkeypatch):
    monkeypatch.setattr("pipeline.stages.demo.DEMO_HEADS", ("ratio",))
    done = ok("demo", "--vehicles", 15, "--preset", "fast")
    assert ": The same vehicle" in done.out
    assert "The through share" in done.out
    assert built_in.model in Path("cache/demo/study.html").read_text()
