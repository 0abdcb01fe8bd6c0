import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from pipeline.cache.folder import Cache
from pipeline.datasets.synthetic import draw_sample
from pipeline.errors import SameviewError
from pipeline.execution.runner import Resources
from pipeline.heads.model import Model
from pipeline.inference import image_set
from pipeline.networks.backbones.choice import BackboneChoice
from pipeline.networks.maps import grid_of_map
from pipeline.networks.presets import PRESETS, Networks, Preset
from pipeline.networks.weights import given_backbone
from tests.helpers import ok, refused

transformers = pytest.importorskip("transformers")

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
TINY = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
CONFIGURATIONS = {
    "resnet": {"embedding_size": 8, "hidden_sizes": [32, 16], "depths": [1, 1], "layer_type": "basic"},
    "vit": TINY | {"image_size": 64, "patch_size": 4},
    "dinov2": TINY | {"image_size": 96, "patch_size": 4},
    "vit_mae": TINY | {"image_size": 64, "patch_size": 8},
    "bert": TINY | {"vocab_size": 10},
}


def save_model(folder, kind, seed=0):
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **CONFIGURATIONS[kind])).save_pretrained(
        folder
    )
    stated = {"image_mean": [0.4] * 3, "image_std": [0.3] * 3, "size": 80, "crop_size": {"height": 64, "width": 64}}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(stated))
    return Path(folder)


def save_onnx(path, given="float[N,3,32,16]", outputs="float[N,C] y", nodes="y = Flatten(p)", seed=0, **saving):
    """`c` is a convolution's map of the input, and `p` is its mean. Returns the kernel."""
    kernel = np.random.default_rng(seed).normal(size=(40, 3, 4, 4)).astype("f4")
    first = "t = Transpose<perm=[0,3,1,2]>(x)" if given.endswith(",3]") else "t = Identity(x)"
    body = f"{first} f = Cast<to=1>(t) c = Conv<strides=[4,4]>(f, w) p = GlobalAveragePool(c) {nodes}"
    model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 12]> g ({given} x) => ({outputs}) {{{body}}}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "w"))
    onnx.save(model, path, **saving)
    return kernel


def pixels(count, height, width):
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), "u1")


def backbone(name, **choice):
    return given_backbone(BackboneChoice(str(name), **choice), None)


def features(network, rgb, column="pooled"):
    read = image_set.in_memory(Networks.only(network), list(rgb), Resources()).features
    return read(column, np.arange(len(rgb))).astype("f4")


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    draw_sample(folder := tmp_path_factory.mktemp("few"), 16)
    return folder


@pytest.mark.parametrize("kind", ["resnet", "vit", "dinov2"])
@torch.no_grad()
def test_features_are_those_of_transformers(kind, caplog):
    rgb, stock = pixels(2, 64, 64), transformers.AutoModel.from_pretrained(save_model("model", kind))
    theirs = stock(torch.tensor((rgb / 255 - 0.4) / 0.3).float().permute(0, 3, 1, 2), output_hidden_states=True)
    if kind == "resnet":
        pooled, cells = theirs.pooler_output.flatten(1), theirs.hidden_states[1].flatten(2).mT
    else:
        pooled, cells = theirs.last_hidden_state[:, 0], theirs.last_hidden_state[:, 1:]
    grid = torch.nn.functional.normalize(cells - cells.mean(1, keepdim=True), dim=-1).clip(-127 / 256, 127 / 256)
    network = backbone("model")
    assert features(network, rgb) == pytest.approx(pooled.numpy(), abs=2e-3)
    np.testing.assert_allclose(features(network, rgb, "grid")[..., :32], grid, atol=3e-3)
    assert "does not compile" not in caplog.text


def test_a_map_is_resized_as_torch_does_it():
    maps = torch.randn(1, 8, 7, 40, generator=torch.Generator().manual_seed(0))
    resized = torch.nn.functional.interpolate(maps - maps.mean((2, 3), True), (16, 16), mode="bilinear", antialias=True)
    expected = torch.nn.functional.normalize(resized.flatten(2).mT, dim=-1)
    np.testing.assert_allclose(grid_of_map(maps.numpy(), 16, 8), expected, atol=1e-4)


def test_a_key_covers_content_and_preprocessing_but_no_path():
    key = backbone(save_model("a", "resnet")).key
    assert backbone(shutil.copytree("a", "b")).key == key
    others = [backbone("a", size="32"), backbone("a", pixels="signed"), backbone(save_model("a", "resnet", seed=1))]
    assert len({key, *(network.key for network in others)}) == 4


@pytest.mark.parametrize(
    ("given", "choice", "scaled"),
    [
        ("float[1,3,32,16]", {"pixels": "0-255"}, lambda x: x),  # fast-reid
        ("float[2,3,32,16]", {"pixels": "0-255"}, lambda x: x),  # with its --batch-size
        ("float[N,3,32,16]", {"pixels": "imagenet"}, lambda x: (x / 255 - MEAN) / STD),  # torchreid
        ("float16[N,3,H,W]", {"pixels": "0-1", "size": "32x16"}, lambda x: x / 255),
        ("uint8[N,32,16,3]", {}, lambda x: x),
    ],
)
def test_an_onnx_file_gets_its_own_layout_batch_and_scale(given, choice, scaled):
    kernel, rgb = save_onnx("reid.onnx", given), pixels(3, 32, 16)
    x = torch.tensor(scaled(rgb)).float().permute(0, 3, 1, 2)
    expected = torch.nn.functional.conv2d(x, torch.tensor(kernel), stride=4).mean((2, 3)).numpy()
    network = backbone("reid.onnx", **choice)
    assert features(network, rgb) == pytest.approx(expected, rel=2e-3, abs=2e-3)
    # With no map, each cell stands for the whole image.
    unit = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(features(network, rgb, "grid")[:, 77, :40], unit, atol=2e-3)


def test_an_onnx_file_with_a_map_has_a_grid():
    save_onnx("map.onnx", outputs="float[N,C,H,W] c, float[N,C] logits", nodes="logits = Flatten(p)")
    network = backbone("map.onnx", pixels="0-1")
    assert network.options["outputs"] == ["c"]
    grid = features(network, pixels(1, 32, 16), "grid")[0]
    assert grid[0] @ grid[-1] < 0.5 < grid[0] @ grid[1]


@pytest.mark.parametrize(
    ("file", "choice", "advice"),
    [
        ({}, {"pixels": None}, "--backbone-pixels 0-255 for an export of fast-reid"),
        ({}, {"pixels": "bgr"}, "Give one of 0-255"),
        ({}, {"size": "64"}, "leave out --backbone-size"),
        ({}, {"output": "z"}, "--backbone-output must name"),
        ({"given": "float[N,3,H,W]"}, {}, "--backbone-size 256x256"),
        ({"nodes": "v = Flatten(p) y = Softmax(v)"}, {}, "without its classifier"),
        ({"outputs": "float[N,C] logits", "nodes": "logits = Flatten(p)"}, {}, "without its classifier"),
        ({"outputs": "float[N,C] y, float[N,C] z", "nodes": "y = Flatten(p) z = Relu(y)"}, {}, "Name the features"),
    ],
)
def test_nothing_is_guessed_of_an_onnx_file(file, choice, advice):
    save_onnx("reid.onnx", **file)
    with pytest.raises(SameviewError, match=advice):
        backbone("reid.onnx", **{"pixels": "0-1"} | choice)


def test_an_onnx_file_reads_tensors_from_its_own_folder_only():
    for seed, folder in enumerate(["a", "b"]):
        os.mkdir(folder)
        save_onnx(f"{folder}/reid.onnx", seed=seed, save_as_external_data=True, location="tensors")
    assert backbone("a/reid.onnx", pixels="0-1").key != backbone("b/reid.onnx", pixels="0-1").key
    model = onnx.load("a/reid.onnx", load_external_data=False)
    for place in ("../b/tensors", os.path.abspath("b/tensors")):
        model.graph.initializer[0].external_data[0].value = place
        Path("a/reid.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(SameviewError, match=r"Cannot use a/reid\.onnx"):
            backbone("a/reid.onnx", pixels="0-1")


def test_what_gives_no_image_features_is_refused(no_hub, monkeypatch):
    torch.save({}, "reid.pth")
    Path("damaged.onnx").write_text("<html>")
    os.rename(save_model("pickled", "resnet") / "model.safetensors", "pickled/pytorch_model.bin")
    causes = {
        save_model("text", "bert"): "a bert model gives no image features",
        save_model("masked", "vit_mae"): "differ from run to run",
        "pickled": "has no model.safetensors",
        "reid.pth": "export that to ONNX",
        "models/gone.onnx": "no such file",
        "damaged.onnx": "DecodeError",
        "nobody/nothing": "403",
    }
    for name, cause in causes.items():
        with pytest.raises(SameviewError, match=f"(?s)Give --backbone a vision model.*{cause}"):
            backbone(name)
    save_model("fine", "resnet", seed=int.from_bytes(os.urandom(4)))  # of which no note is kept yet
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SameviewError, match=r"pip install '\.\[vision\]'"):
        backbone("fine")


def test_the_scale_of_a_folder_that_states_none_is_not_guessed():
    os.remove(save_model("model", "vit") / "preprocessor_config.json")
    with pytest.raises(SameviewError, match="give --backbone-pixels"):
        backbone("model")
    assert backbone("model", pixels="signed").options["statistics"]["image_std"] == [0.5] * 3


def test_a_configuration_cannot_name_a_pickle(monkeypatch):
    config = save_model("model", "resnet") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"transformers_weights": "adapter_model.bin"}))
    torch.save({}, "model/adapter_model.bin")
    monkeypatch.delattr(torch, "load")
    assert backbone("model").options["shapes"][0] == [16]


def test_a_hub_model_is_downloaded_again_for_a_model_that_names_it(no_hub, tmp_path, monkeypatch):
    served, snapshot = save_model("served", "resnet"), tmp_path / "hub/models--you--tiny/snapshots/abc"

    def serve(repository, file, revision=None):
        snapshot.mkdir(parents=True, exist_ok=True)
        return shutil.copy(served / file, snapshot)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", serve)
    network = backbone("you/tiny")
    shutil.rmtree(tmp_path / "hub")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    assert features(network, pixels(1, 64, 64)).shape == (1, 16)


def test_a_backbone_goes_through_every_command(few, weights, monkeypatch):
    save_model("tiny", "vit")
    ok("extract", few, "--preset", "dense", "--backbone", "tiny", "--weights", weights)
    again = ok("extract", few).err
    assert "Keeping --backbone" in again
    assert " 0 to do" in again
    ok("match")
    ok("train", "--head", "boost-ksvd")
    ok("train", "--out", "model.safetensors")
    ok("score", "--model", "model.safetensors")
    ok("check")
    ok("prune", "--yes")
    assert "features/vision-" in ok("status").out
    a, b = (record.path for record in Cache(Path("cache")).run().dataset.records[:2])
    assert ok("search", a, few, "--model", "model.safetensors").rows
    verify = "verify", a, b, "--model", "model.safetensors"
    answer = ok(*verify).out

    os.renames("tiny", "elsewhere/renamed")
    save_model("tiny", "vit", seed=1)
    message = refused(*verify)
    assert "name that with --weights" in message
    assert "tiny holds other weights" in message
    assert ok(*verify, "--weights", "elsewhere").out == answer

    monkeypatch.setattr("pipeline.stages.extract.fill_images", lambda *arguments: {})
    ok("extract", few, "--backbone", "preset")
    state = Cache(Path("cache")).state
    assert (state.backbone, state.extract.networks.backbone.name) == (None, "resnet")
    assert "Leave that out" in refused("extract", few, "--backbone-size", "64")


def test_a_trained_backbone_is_never_tested_on_its_own_vehicles(few, weights, monkeypatch):
    pytest.importorskip("pytorch_metric_learning")
    monkeypatch.setitem(PRESETS, "small", Preset("resnet18", None, "nearest"))
    data = shutil.copytree(few, "data")
    ok("extract", data, "--preset", "small", "--backbone", save_model("tiny", "resnet"), "--weights", weights)
    ok("match")
    options = ["--option", "backbone=tiny", "--option", "size=32", "--epochs", 1]
    ok("train", "--head", "bot-full", *options, "--out", "bot.safetensors")

    assert "has no map" in ok("extract", data, "--backbone", "bot.safetensors").err
    ok("match")  # the same splits
    cache = Cache(Path("cache"))
    run = cache.run()
    tested = np.unique(run.pairs["images"][run.pairs["split"] > 0])
    digests = [run.dataset.records[image].digest for image in tested]
    own = cache.stored(Networks.only(Model.load(Path("bot.safetensors")).head.encoder), digests)
    given, index = cache.stored(run.networks, digests), np.arange(len(tested))
    np.testing.assert_allclose(given.features("pooled", index), own.features("embedding", index), atol=1e-3)
    ok("train", "--head", "boost-ksvd", "--out", "model.safetensors")
    assert "is a boost-ksvd model" in refused("extract", data, "--backbone", "model.safetensors")

    for words in (["--seed", 1], ["--folds", 2]):
        assert "would be inflated" in refused("match", *words)
    assert Cache(Path("cache")).state.match == cache.state.match

    # Two new images of a vehicle that it knows by another image.
    learned = [run.dataset.records[image] for image in run.pairs["images"][run.pairs["split"] == 0][0]]
    for number, name in enumerate("ab"):
        Image.fromarray(pixels(2, 40, 40)[number]).save(f"{name}.png")
    rows = [f"{os.path.abspath(learned[0].path)},known", "a.png,known", "b.png,known"]
    Path("manifest.csv").write_text("\n".join(["path,vehicle", *rows]))
    Path("pairs.csv").write_text("image0,image1,same,split\na.png,b.png,1,test\n")
    ok("extract", "manifest.csv")
    assert "learned from 1 of these test vehicles" in refused("match", "--pairs", "pairs.csv")
