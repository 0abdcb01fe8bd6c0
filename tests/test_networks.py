"""Our networks, on the tuned path, against transformers' and kornia's."""

import re
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import agreement
from benchmarks.seeded import paper_model
from benchmarks.stock import Setting, Stock, read_group
from pipeline.datasets.images import decode, square
from pipeline.errors import SameviewError
from pipeline.execution import runtime
from pipeline.execution.runner import Resources
from pipeline.inference import image_set
from pipeline.networks import features
from pipeline.networks.loading import load_weights
from pipeline.networks.locating import WeightsUnavailable, locate
from pipeline.networks.table import NETWORKS
from pipeline.networks.weights import build, for_extraction, identify, with_matcher
from tests.helpers import OPEN_SET

SIZE = 128
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(scope="module")
def crops(sample):
    return [decode(sample / f"camera{camera}/sedan_0000.jpg") for camera in (1, 2)]


def computed(preset, folder, images, size=None, layers=None, device="cpu"):
    """Two images' features, and their pair record."""
    networks = with_matcher(for_extraction(preset, size, None, folder), layers, None, folder)
    read = image_set.in_memory(networks, images, Resources(folder, device)).features
    record = features.match(runtime.Engine(folder, device), read, np.array([[0, 1]]))
    return read, {name: column[0] for name, column in record.items()}


def assert_equals_stock(preset, folder, images, size=None, device="cpu"):
    read, record = computed(preset, folder, images, size, 9, device)
    stock, sides = Stock(preset, folder, size=size), [agreement.as_stock(read, image) for image in (0, 1)]
    for ours, image in zip(sides, images):
        shared, cosines = agreement.of_images(ours, stock.describe(image))
        assert shared >= 0.99
        assert np.quantile(cosines, 0.01) > 0.999
        assert cosines[-1] > 0.999  # the pooled features
    theirs = stock.match(sides)
    shared, cosines = agreement.of_pairs(record, theirs)
    assert shared >= 0.99
    assert len(cosines) > 0
    assert cosines.min() > 0.999
    if device == "cpu":
        assert record["match_scores"][: len(theirs["matches"])] == pytest.approx(theirs["match_scores"], abs=2e-3)
    return record


@pytest.fixture(scope="module")
def authors_files(weights, tmp_path_factory):
    """The paper's networks in the authors' .pth files, with LightGlue's older layer names."""
    folder = tmp_path_factory.mktemp("authors")
    for name, file in (("superpoint", "superpoint_v1.pth"), ("lightglue_superpoint", "superpoint_lightglue.pth")):
        state = load_weights(NETWORKS[name], locate(name, weights))[0].state_dict()
        state.pop("confidence_thresholds", None)
        torch.save({re.sub(r"transformers\.(\d)\.(\w+)", r"\2.\1", key): t for key, t in state.items()}, folder / file)
    (folder / "resnet50.safetensors").symlink_to(weights / "resnet50.safetensors")
    return folder


def test_paper_preset_equals_stock(weights, crops):
    assert_equals_stock("paper", weights, crops, SIZE)


@pytest.mark.parametrize("layout", ["weights", "authors_files"])
def test_both_layouts_equal_transformers(layout, request, weights, crops):
    folder, reference = request.getfixturevalue(layout), paper_model()
    networks = with_matcher(for_extraction("paper", SIZE, 512, folder), None, None, folder)
    assert networks == with_matcher(for_extraction("paper", SIZE, 512, weights), None, None, weights)
    grey = torch.tensor(np.stack([square(crop.convert("L"), SIZE) for crop in crops]))
    with torch.no_grad():
        pixels = (grey / 255)[:, None].expand(-1, 3, -1, -1)
        points, matched = reference.keypoint_detector(pixels), reference(pixels[None])

    for side, (keypoints, scores, descriptors) in enumerate(zip(*build(networks.detector, folder)(grey))):
        theirs = (points.keypoints[side] * SIZE).round()
        inside = points.mask[side].bool() & (theirs < SIZE - 4).all(1)
        distance, ours = torch.cdist(theirs[inside], keypoints[scores > 0]).min(1)
        assert len(ours) == (scores > 0).sum() > 20
        assert distance.max() < 0.1
        torch.testing.assert_close(scores[ours], points.scores[side][inside])
        torch.testing.assert_close(descriptors[ours], points.descriptors[side][inside], atol=1e-4, rtol=0)

    given = points.descriptors[None], 2 * points.keypoints[None] - 1, points.mask[None].bool()
    *_, matches, scores = build(networks.matcher, folder)(*given)
    real = given[2][0, 0]
    assert (matches >= 0).any()
    assert torch.equal(matches[0, real], matched.matches.view(2, -1)[0, real].long())
    torch.testing.assert_close(scores[0, real], matched.matching_scores.view(2, -1)[0, real], rtol=2e-3, atol=0)


def test_aliked_equals_kornia_on_real_weights(real_weights, crops):
    assert (assert_equals_stock("aliked", real_weights, crops)["match_scores"] > 0.1).sum() > 30


@pytest.mark.skipif(not OPEN_SET.exists(), reason="the open vehicle set is absent")
def test_aliked_equals_kornia_on_real_crops(real_weights):
    assert_equals_stock("aliked", real_weights, [decode(path) for path in sorted(OPEN_SET.rglob("car_*.jpg"))[:2]])


def test_paper_preset_equals_stock_on_the_hubs_weights(crops, tmp_path):
    try:
        identify("superpoint", None), identify("lightglue_superpoint", None)
    except WeightsUnavailable:
        pytest.skip("the hub does not serve SuperPoint and LightGlue")
    assert_equals_stock("paper", tmp_path, crops, 256)


def padded_pairs(counts, points=48):
    torch.manual_seed(0)
    descriptors = torch.nn.functional.normalize(torch.randn(len(counts), 1, points, 128).repeat(1, 2, 1, 1), dim=-1)
    positions = torch.rand(len(counts), 2, points, 2) * 2 - 1
    return descriptors, positions, torch.arange(points) < torch.tensor(counts)[..., None]


@pytest.mark.parametrize("preset", ["aliked", "dense"])
def test_a_batch_equals_its_pairs_and_padding_is_never_chosen(preset, weights):
    network = with_matcher(for_extraction(preset, None, None, weights), None, 8, weights).matcher
    counts = [(48, 48), (20, 40), (5, 48), (0, 30)]  # four, where a mask of the wrong shape would still run
    matcher, inputs = build(network, weights), padded_pairs(counts)
    together = matcher(*inputs)
    for number, count in enumerate(counts):
        descriptors, positions, valid = (x[number : number + 1] for x in inputs)
        alone = matcher(descriptors + ~valid[..., None], positions * valid[..., None], valid)
        for ours, theirs in zip(together, alone) if min(count) else ():
            torch.testing.assert_close(ours[number], theirs[0], atol=1e-4, rtol=1e-4)
        indices, scores, matches = (together[output][number] for output in (2, 3, 4))
        assert (indices >= 0).sum(1).tolist() == [min(8, n) for n in count]
        assert (indices < torch.tensor(count)[:, None]).all()
        assert (scores.diff() <= 0).all()
        assert matches.max() < count[1]
        assert (matches[count[0] :] == -1).all()
    assert all(output.isfinite().all() for output in together)


@pytest.mark.parametrize("preset", ["paper", "aliked"])
def test_the_stock_way_gives_the_same_in_batches_and_channels_last(preset, weights, sample, tmp_path):
    paths, found = sorted(sample.rglob("*.jpg"))[:3], []
    stock = Stock(preset, weights, size=64)
    for setting in (Setting(), Setting(2, channels_last=True)):
        stock.settings = dict.fromkeys(("resnet", "detector", "matcher"), setting)
        stock.extract_all(paths, tmp_path / "features.h5")
        stock.match_all(tmp_path / "features.h5", np.array([[0, 1], [0, 1], [1, 2]]), tmp_path / "pairs.h5")
        with h5py.File(tmp_path / "features.h5") as images, h5py.File(tmp_path / "pairs.h5") as pairs:
            found.append([(read_group(images, number), read_group(pairs, number)) for number in range(3)])
    for (image, pair), (tuned_image, tuned_pair) in zip(*found):
        shared, cosines = agreement.of_images(tuned_image, image)
        assert shared == 1 and cosines.min() > 0.999
        assert np.sort(tuned_pair["match_scores"]) == pytest.approx(np.sort(pair["match_scores"]), abs=1e-3)


def test_keypoints_are_in_the_original_images_pixels(real_weights):
    image = Image.new("RGB", (600, 200), "grey")
    image.paste("black", (447, 49, 453, 51))
    read, _ = computed("aliked", real_weights, [image, Image.new("RGB", (1, 1))])
    assert np.abs(read("keypoints", np.array(0)) - (449.5, 49.5)).max(1).min() < 3


def test_running_out_of_memory_shrinks_the_batch_and_loses_nothing():
    class Hungry(torch.nn.Module):
        def forward(self, x):
            if len(x) > 3 or x.max() > 100:
                raise torch.OutOfMemoryError
            return [2 * x]

    runner = runtime.Eager(Hungry(), "cpu", half=False)
    assert np.array_equal(runner(np.arange(20.0))[0], 2 * np.arange(20))
    with pytest.raises(SameviewError, match="no memory for one item"):
        runner(np.array([101.0]))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=cuda)])
def test_the_mixed_precision_path_agrees_with_the_compiled_one(device, real_weights, crops):
    read, record = computed("aliked", real_weights, crops)
    columns = [read(name, np.array([[0, 1]])) for name in ("descriptors", "positions", "scores")]
    runner = runtime.Eager(build(read.networks.matcher, real_weights), device, half=True)
    assert (runner(columns[0].astype("f4"), columns[1], columns[2] > 0)[4] == record["matches"]).mean() >= 0.98


@cuda
@pytest.mark.parametrize(("preset", "size"), [("aliked", None), ("paper", SIZE)])
def test_cuda_equals_stock(preset, size, real_weights, crops):
    assert_equals_stock(preset, real_weights, crops, size, "cuda")


def test_each_gpu_gets_its_own_tasks(monkeypatch, weights):
    monkeypatch.setattr(runtime, "devices", lambda asked: ["cuda:0", "cuda:1"])
    backbone = for_extraction("dense", None, None, weights).backbone
    assert {engine.device for engine in runtime.engines(None, "auto", backbone, 100)} == {"cuda:0", "cuda:1"}


def test_every_setting_is_in_the_key(weights):
    def key(size=None, points=None, layers=None, k=None):
        return with_matcher(for_extraction("aliked", size, points, weights), layers, k, weights).matcher.key

    assert len({key(), key(size=128), key(points=128), key(layers=9), key(k=16)}) == 5
    backbone = for_extraction("dense", None, None, weights).backbone
    assert backbone.key != replace(backbone, weights="other").key
