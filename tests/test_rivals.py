import json
import shutil
import sys
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score

from pipeline.datasets.images import image_files
from pipeline.errors import SameviewError
from pipeline.execution.runtime import Engine
from pipeline.heads import training
from pipeline.heads.base import Job, Pairs
from pipeline.heads.rivals.bag_of_tricks import BagOfTricks
from pipeline.heads.rivals.dcc import DCC, fresh_negatives
from pipeline.heads.rivals.images import MEAN_COLOUR, VehicleSampler, augment
from pipeline.heads.rivals.transreid import TransReID
from pipeline.networks import vision
from pipeline.networks.features import describe, in_memory, prepare, stack
from pipeline.networks.resnet import ResNet50
from pipeline.networks.rivals import jigsaw
from tests.helpers import ok

transformers = pytest.importorskip("transformers")
pytest.importorskip("pytorch_metric_learning")

SIZE, VEHICLES = 32, 6
RIVALS = {
    "bot-full": (BagOfTricks, {"backbone": "resnet", "instances": 2, "rate": 0.01}),
    "transreid": (TransReID, {"backbone": "vit", "instances": 2}),
    "dcc": (DCC, {"backbone": "resnet", "batch": 12, "glimpses": 1, "rate": 0.003}),
}


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones")
    tiny = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    configurations = {
        "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16, 32], "depths": [1, 1, 1], "layer_type": "basic"},
        "vit": tiny | {"image_size": 48, "patch_size": 8},
        "dinov2": tiny | {"image_size": 48, "patch_size": 7},
        "bert": tiny | {"vocab_size": 10},
    }
    torch.manual_seed(0)
    for kind, fields in configurations.items():
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **fields))
        model.save_pretrained(folder / kind)
    return folder


@lru_cache
def image(number, glare=110):
    """A vehicle is a faint colour. The second camera is far brighter, which misleads an untrained network."""
    vehicle, camera = divmod(number, 2)
    colour = 50 * np.array([(vehicle + 1) >> bit & 1 for bit in range(3)])
    noise = np.random.default_rng(number).integers(0, 20, (SIZE, SIZE, 3))
    return Image.fromarray((40 + colour + glare * camera + noise).astype("u1"))


def pairs_of(vehicles):
    """Each vehicle's two images, as often as it meets another's second image."""
    images = np.array([(2 * a, 2 * c + 1) for a in range(vehicles) for b in range(vehicles) if a != b for c in (a, b)])
    numbers = np.arange(2 * vehicles)
    labels = {"vehicle": numbers // 2, "camera": numbers % 2, "view": np.full(len(numbers), -1)}
    return Pairs(images, np.arange(len(images)), None, None, images[:, 0] // 2 == images[:, 1] // 2, labels)


PAIRS = pairs_of(VEHICLES)


def fit(name, backbones, job, pairs=PAIRS, **changes):
    kind, options = RIVALS[name]
    options = {"size": SIZE} | options | changes
    head = kind(kind.Options(**options | {"backbone": str(backbones / options["backbone"])}))
    head.fit(pairs, pairs, replace(job, read_image=job.read_image or image))
    return head


def encoded(head, image):
    """The pairs with the columns of the head's encoder, as the compiled runtime gives them."""
    engine, network = Engine(None, "cpu"), head.encoder
    columns = stack(describe(engine, network, [prepare(network, image(n))]) for n in range(2 * VEHICLES))
    return replace(PAIRS, features=in_memory(columns))


@pytest.mark.parametrize(("name", "epochs", "glare"), [("bot-full", 80, 110), ("transreid", 120, 110), ("dcc", 25, 0)])
def test_a_rival_learns_a_small_set_and_is_symmetric(name, epochs, glare, backbones):
    """A cosine tells colours apart untrained, so it is given glare. DCC has to learn to compare at all."""
    read = partial(image, glare=glare)
    untrained = fit(name, backbones, Job(epochs=1, read_image=read), rate=0.0)
    head = fit(name, backbones, Job(epochs=epochs, read_image=read))
    pairs = encoded(head, read)
    scores = head.score(pairs)
    assert roc_auc_score(PAIRS.same, untrained.score(encoded(untrained, read))) < 0.85
    assert roc_auc_score(PAIRS.same, scores) > 0.95
    np.testing.assert_array_equal(scores, head.score(replace(pairs, images=pairs.images[:, ::-1])))
    np.testing.assert_allclose(np.linalg.norm(pairs.image("embedding").astype("f4"), axis=-1), 1, atol=2e-3)


@pytest.mark.parametrize(("name", "changes"), [*((name, {}) for name in RIVALS), ("transreid", {"backbone": "dinov2"})])
def test_a_rival_resumes_to_the_same_weights(name, changes, backbones, tmp_path, monkeypatch, caplog):
    pairs, job = PAIRS[:12], Job(epochs=4, checkpoint=tmp_path / "checkpoint.npz")
    whole = fit(name, backbones, Job(epochs=4), pairs, **changes)
    save = training.State.save

    def interrupt(state, path):
        if state.step == 2:
            save(state, path)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "CHECKPOINT_SECONDS", 0)
        patch.setattr(training.State, "save", interrupt)
        fit(name, backbones, job, pairs, **changes)
    with caplog.at_level("INFO", "sameview"):
        resumed = fit(name, backbones, job, pairs, **changes)
    assert "Resuming in epoch" in caplog.text
    np.testing.assert_equal((resumed.encoder.arrays, resumed.arrays), (whole.encoder.arrays, whole.arrays))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("bot-full", {"backbone": "bert"}, "gives no image features"),
        ("bot-full", {"backbone": "."}, "a folder with its config.json"),
        ("transreid", {"backbone": "resnet"}, "needs a ViT or DINOv2"),
        ("transreid", {"instances": 1}, "2 or more instances"),
        ("dcc", {"size": 8}, "Give 32 to 512"),
        ("dcc", {"batch": 0}, "Give 1 or more"),
    ],
)
def test_bad_options_are_refused(name, changes, message, backbones):
    with pytest.raises(SameviewError, match=message):
        fit(name, backbones, Job(epochs=1), **changes)


def test_one_image_for_each_vehicle_is_refused(backbones):
    pairs = replace(PAIRS, labels=PAIRS.labels | {"vehicle": np.arange(2 * VEHICLES)})
    with pytest.raises(SameviewError, match="Add images of each vehicle"):
        fit("bot-full", backbones, Job(), pairs)


def test_a_missing_extra_is_named(backbones, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SameviewError, match=r"pip install '\.\[vision\]'"):
        fit("dcc", backbones, Job())


def test_a_backbone_gives_the_features_of_transformers_and_runs_none_of_its_own_code(backbones, tmp_path):
    stock = transformers.AutoModel.from_pretrained(backbones / "vit")
    stock.save_pretrained(tmp_path / "own")
    (tmp_path / "own/custom.py").write_text("raise SystemExit")
    fields = json.loads((config := tmp_path / "own/config.json").read_text())
    config.write_text(json.dumps(fields | {"auto_map": {"AutoModel": "custom.Model"}}))
    (tmp_path / "own/preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [2] * 3}))
    rgb = torch.randint(256, (2, 48, 48, 3), dtype=torch.uint8)
    expected = stock((rgb.permute(0, 3, 1, 2) / 255 - 0.5) / 2).last_hidden_state[:, 1:]
    torch.testing.assert_close(vision.pretrained("own", 48)(rgb).flatten(2).mT, expected)


def test_a_backbone_that_lacks_tensors_is_refused(backbones, tmp_path):
    state = load_file(backbones / "vit/model.safetensors")
    save_file({key: tensor for key, tensor in state.items() if key != "layernorm.bias"}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_bytes((backbones / "vit/config.json").read_bytes())
    with pytest.raises(SameviewError, match=r"lacks tensors, such as layernorm\.bias"):
        vision.pretrained(str(tmp_path), SIZE)


@torch.no_grad()
def test_the_default_resnet_is_the_presets_own(weights):
    ours, rgb = ResNet50().eval(), torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    ours.load_state_dict(load_file(weights / "resnet50.safetensors"), strict=False)
    theirs = vision.pretrained(BagOfTricks.Options.backbone, 64, weights)
    torch.testing.assert_close(theirs(rgb).mean((2, 3)), ours(rgb)[0], rtol=1e-3, atol=1e-4)


def test_the_jigsaw_rolls_interleaves_and_cuts():
    assert jigsaw(12).tolist() == [[0, 9, 3, 10], [0, 4, 11, 5], [0, 12, 6, 1], [0, 7, 2, 8]]


def test_batches_hold_distinct_vehicles_and_an_epoch_shows_each():
    vehicle_of = np.repeat([0, 1, 2, 3, 4], [1, 2, 4, 4, 8])
    sampler = VehicleSampler(np.arange(len(vehicle_of)), vehicle_of, 2, 4)
    batches = sampler(np.random.default_rng(0))
    assert len(batches) == sampler.steps == 3
    for images, vehicles in batches:
        assert vehicle_of[images].tolist() == vehicles.tolist()
        assert np.unique(vehicles, return_counts=True)[1].tolist() == [4, 4]
    assert {vehicle for _, vehicles in batches for vehicle in vehicles} == set(range(5))


def test_fresh_negatives_are_other_vehicles_from_the_same_cameras():
    images = np.array([0, 3, 4, 1, 2, 5])  # three positive pairs, the second in the other order
    first, other = images[fresh_negatives(images, PAIRS.labels, np.random.default_rng(0))]
    assert first.tolist() == [0, 3, 4]
    assert (first // 2 != other // 2).all()
    assert (other % 2).tolist() == [1, 0, 1]
    assert not fresh_negatives(np.array([0, 1]), PAIRS.labels, np.random.default_rng(0)).size


def test_half_of_the_images_are_flipped_and_half_erased():
    pixels, rng = np.zeros((64, 64, 3), "u1"), np.random.default_rng(0)
    pixels[:, :32] = 255
    changed = np.stack([augment(pixels, rng) for _ in range(300)])
    assert 0.4 < (changed[:, :, 48] == 255).any((1, 2)).mean() < 0.6
    assert 0.4 < (changed == MEAN_COLOUR).all(-1).any((1, 2)).mean() < 0.6
    assert set(np.unique(pixels)) == {0, 255}


@pytest.mark.parametrize("name", ["transreid", "dcc"])
def test_a_model_file_answers_without_its_backbone(name, backbones, cache, sample, no_hub):
    backbone = shutil.copytree(backbones / RIVALS[name][1]["backbone"], "backbone")
    options = "--option", f"backbone={backbone}", "--option", f"size={SIZE}"
    ok("train", "--head", name, *options, "--epochs", 1, "--out", "model.safetensors")
    shutil.rmtree(backbone)
    a, b = image_files(sample)[:2]
    forth, back = (ok("verify", *pair, "--model", "model.safetensors", "--json").json for pair in ((a, b), (b, a)))
    assert 0 < forth["probability"] == back["probability"] < 1
