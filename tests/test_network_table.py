"""The table of networks: versions, keys, new entries, and learned ones."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from benchmarks.seeded import lively
from pipeline.cache.folder import Cache
from pipeline.errors import SameviewError
from pipeline.execution import extraction
from pipeline.execution.runner import Resources
from pipeline.inference import image_set
from pipeline.networks import features, loading
from pipeline.networks.entry import Column, Encoder, Matcher, Source
from pipeline.networks.presets import PRESETS, LearnedNetwork, Network, Networks
from pipeline.networks.table import NETWORKS
from pipeline.networks.weights import network, require
from tests.helpers import ROOT, picture
from tests.toys import colours

PINS = ROOT / "tests/fixtures/network-outputs.json"
IN_PRESETS = {
    name for preset in PRESETS.values() for name in (preset.backbone, preset.detector, preset.matcher) if name
}


def stored_outputs(entry):
    """What the cache would hold, for seeded weights and inputs."""
    rng = np.random.default_rng(0)
    if isinstance(entry, Matcher):
        detector = next(
            preset.detector or preset.backbone for preset in PRESETS.values() if preset.matcher == entry.name
        )
        made = Network(entry.name, options={"layers": 2, "k": 16, "points": 16}, reads=f"{detector}-")
    else:
        made = Network(entry.name, options=entry.defaults and {"size": 64, "points": 16})
    torch.manual_seed(0)
    module = entry.assemble(lively(entry.build(made.options)), made.options).eval().requires_grad_(False)
    engine = SimpleNamespace(run=lambda _, *inputs: [x.numpy() for x in module(*map(torch.tensor, inputs))])
    if not made.reads:
        image = Image.fromarray(rng.integers(0, 256, (30, 40, 3), "u1")).resize((120, 90), Image.Resampling.BICUBIC)
        return features.describe(engine, made, [features.prepare(made, image)])
    width = NETWORKS[detector].width
    descriptors = (rng.normal(size=(1, 1, 16, width)) + rng.normal(size=(1, 2, 16, width))) / (2 * width) ** 0.5
    given = {"descriptors": descriptors, "positions": rng.random((1, 2, 16, 2), "f4"), "scores": np.ones((1, 2, 16))}

    def read(column, images):
        return given[column]

    read.networks = SimpleNamespace(matcher=made)
    return features.match(engine, read, np.array([[0, 1]]))


def summary(column):
    """A mean in which each channel counts differently. Points that swap places in a near tie hardly move it."""
    return float(f"{(np.abs(column.astype(float)) * np.linspace(1, 2, column.shape[-1])).mean():.5g}")


@pytest.mark.parametrize("name", sorted(IN_PRESETS))
def test_outputs_change_only_with_the_version(name):
    key, pins = f"{name} {NETWORKS[name].version}", json.loads(PINS.read_text())
    found = {column: summary(values) for column, values in stored_outputs(NETWORKS[name]).items()}
    assert key in pins, f'Add to {PINS.name}: "{key}": {json.dumps(found)}'
    assert found == pytest.approx(pins[key], rel=2e-3), f"The outputs of {name} changed. Raise its version."


def test_a_new_version_has_a_new_key_and_refuses_what_the_old_one_made(monkeypatch):
    monkeypatch.setitem(NETWORKS, "colours", colours())
    old = network("colours", None)
    assert asdict(old) == {"name": "colours", "weights": "", "options": {}, "reads": ""}
    monkeypatch.setitem(NETWORKS, "colours", colours(version=2))
    assert network("colours", None).key != old.key
    with pytest.raises(SameviewError, match="made with version 1 of colours"):
        require(old, None)


def test_reading_the_table_and_running_threads_import_nothing_heavy():
    code = "import sys, pipeline.inference.image_set; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()
    assert "pipeline.networks.table.resnet" in modules
    assert not {"torch", "kornia", "dask", "huggingface_hub"} & set(modules)


THROUGH_EVERY_COMMAND = """
import sys, torch
from pathlib import Path
from pipeline.networks.table import NETWORKS
from tests.helpers import ok

sample = sys.argv[1]
torch.manual_seed(0)
torch.save(NETWORKS["tiny"].build({}).state_dict(), "tiny.pth")
for preset in ("tiny", "edges"):
    ok("extract", sample, "--preset", preset, "--weights", ".")
    ok("match")
    assert f"features/{preset}-" in ok("status").out
    ok("train", "--out", f"{preset}.safetensors")
    a, *_, b = sorted(Path(sample, "camera1").iterdir())
    same, other = (ok("verify", a, image, "--model", f"{preset}.safetensors", "--json").json for image in (a, b))
    assert same["probability"] > other["probability"], (preset, same, other)
assert "(not current)" in ok("status").out
ok("prune", "--yes")
assert "(not current)" not in ok("status").out
assert "are whole" in ok("check").out
"""


def test_the_docs_networks_take_one_file_and_one_line_each(sample, tmp_path):
    package = shutil.copytree(ROOT / "pipeline", tmp_path / "pipeline")
    page = (ROOT / "docs/adding-a-network.md").read_text()
    blocks, presets = re.findall(r"```python\n(.*?)```", page, re.S), package / "networks/presets.py"
    for name, file, line in zip(re.findall(r"Write `(.*?)`", page), blocks[::2], blocks[1::2], strict=True):
        Path(name).write_text(file)
        presets.write_text(presets.read_text().replace("PRESETS = {\n", "PRESETS = {\n" + line))
    command = [sys.executable, "-c", THROUGH_EVERY_COMMAND, sample]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "does not compile" not in done.stderr


class Embedder(torch.nn.Module):
    def __init__(self, trunk):
        super().__init__()
        self.trunk, self.top = trunk, torch.nn.Linear(5, 4)

    def forward(self, rgb):
        return (self.top(self.trunk(rgb.float().mean((1, 2)) / 255)),)


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
@pytest.mark.parametrize("source", [None, Source("trunk", "nobody/trunk")], ids=["alone", "as a difference"])
def test_a_learned_network_runs_from_its_arrays(source, runtime, monkeypatch, tmp_path, no_hub):
    monkeypatch.setenv("SAMEVIEW_RUNTIME", runtime)
    entry = Encoder(
        name="embedder",
        build=lambda options: torch.nn.Linear(3, 5),
        assemble=lambda trunk, options: Embedder(trunk),
        source=source,
        learned=True,
        size=8,
        outputs=lambda options: {"embedding": Column("f4", (4,))},
    )
    monkeypatch.setitem(NETWORKS, entry.name, entry)
    torch.save(entry.build({}).state_dict(), "trunk.pth")
    module, pretrained = loading.untrained(entry, source and Path("trunk.pth"), {})
    module.trunk.bias.data += 0.5
    arrays = loading.learned_arrays(module, pretrained)
    if source:
        assert set(arrays) == {"trunk.bias", "top.weight", "top.bias"}
        assert arrays["trunk.bias"] == pytest.approx(0.5)

    learned = pickle.loads(pickle.dumps(network(entry.name, tmp_path, arrays=arrays)))  # as a worker gets it
    assert learned.key != network(entry.name, tmp_path, arrays=arrays | {"top.bias": arrays["top.bias"] + 1}).key
    assert Network(**json.loads(json.dumps(asdict(learned)))).key == learned.key
    Image.new("RGB", (9, 7), (10, 200, 90)).save("a.png")
    images = image_set.through_cache(Networks.only(learned), ["a.png"], Cache(Path("cache")), Resources(tmp_path))
    expected = module(torch.tensor([[[[10, 200, 90]]]]))[0].detach().numpy()
    assert images.features("embedding", np.array([0])) == pytest.approx(expected, abs=1e-5)
    assert os.listdir("cache/features") == [learned.key]
    with pytest.raises(SameviewError, match="`pooled` does not come from embedder"):
        images.features("pooled", np.array([0]))
    with pytest.raises(SameviewError, match=r"top\.bias is missing"):
        loading.build(LearnedNetwork(learned, {"top.weight": arrays["top.weight"]}), source and Path("trunk.pth"))


def test_several_networks_share_one_decoding(monkeypatch):
    entries = [colours("first", "a", size=16, draft=True), colours("second", "b", size=4)]
    for entry in entries:
        monkeypatch.setitem(NETWORKS, entry.name, entry)
    decoded, decode = [], extraction.decode
    monkeypatch.setattr(extraction, "decode", lambda data: decoded.append(data) or decode(data))
    networks = Networks("", *(network(entry.name, None) for entry in entries))
    read = image_set.in_memory(networks, [picture("a.jpg")], Resources()).features
    assert len(decoded) == 1
    for column in "ab":
        assert read(column, np.array(0)) == pytest.approx(np.mean(Image.open("a.jpg"), (0, 1)), abs=4)


def test_a_draft_keeps_the_true_size_and_does_not_depend_on_its_company(monkeypatch):
    monkeypatch.setitem(NETWORKS, "quick", colours("quick", "quick", draft=True))
    monkeypatch.setitem(NETWORKS, "colours", colours())
    quick, whole, exif = network("quick", None), network("colours", None), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(picture("noise.png", 0, (160, 96))).save("a.jpg", exif=exif)

    def read(column, first, second=None):
        return image_set.in_memory(Networks("", first, second), ["a.jpg"], Resources()).features(column, np.array(0))

    assert read("size", quick).tolist() == read("size", whole).tolist() == [96, 160]
    assert np.array_equal(read("quick", quick), read("quick", quick, whole))
    assert np.array_equal(read("colour", whole), read("colour", quick, whole))
    assert not np.array_equal(read("thumbnail", quick), read("thumbnail", whole))
