"""Weights and model files that are absent, damaged, foreign or newer."""

import logging
import os
import pickle
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from pipeline.errors import SameviewError
from pipeline.heads.model import Model
from pipeline.networks import weights as weights_module
from pipeline.networks.locating import WeightsUnavailable, locate
from pipeline.networks.weights import for_extraction, identify, network, require, with_matcher
from pipeline.storage import model_file
from tests.helpers import ROOT, flip_a_bit, picture, refused


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_absent_weights_name_the_file_and_the_way_out(sample, no_hub):
    message = refused("extract", sample)
    assert all(part in message for part in ("superpoint_v1.pth", "github.com/cvg/LightGlue", "--preset dense"))


def test_superpoints_licence_is_told(weights, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    identify("superpoint", weights)
    assert "non-commercial" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: RunsCode(), "not damaged, but holds pickled objects"),
        (lambda state: [1, 2], "not damaged, but holds a list"),
        (lambda state: {"epoch": 3, "model": state}, "a training checkpoint"),
        (lambda state: {"classifier.weight": torch.zeros(3)}, "does not hold weights for aliked"),
        (lambda state: dict(list(state.items())[1:]), "is missing"),
        (lambda state: state | {"conv1.weight": torch.zeros(3)}, "does not fit"),
        (lambda state: state | {"conv1.weight": state["conv1.weight"] * torch.nan}, "not finite"),
    ],
)
def test_bad_weights(weights, tmp_path, change, message):
    torch.save(change(torch.load(weights / "aliked-n16.pth")), "aliked-n16.pth")
    with pytest.raises(SameviewError, match=message):
        identify("aliked", tmp_path)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n<!DOCTYPE html><title>Sign in</title>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04 and no more", "is damaged"),
    ],
)
def test_files_that_are_no_weights(content, message, tmp_path):
    Path("aliked-n16.pth").write_bytes(content)
    with pytest.raises(SameviewError, match=message):
        identify("aliked", tmp_path)


def authors_lightglue():
    """The tensors of superpoint_lightglue.pth, written out without our module.

    Shapes are those of the authors' aliked_lightglue.pth, less its input_proj. The older layer names are those that
    cvg/LightGlue renames as it loads, and the nine `r` those that other projects' strict loaders report.
    """
    shapes, layers = {"posenc.Wr.weight": (32, 2)}, {f"token_confidence.{n}.token.0": (1, 256) for n in range(8)}
    for n in range(9):
        shapes[f"log_assignment.{n}.r"] = (1,)
        layers |= {f"log_assignment.{n}.matchability": (1, 256), f"log_assignment.{n}.final_proj": (256, 256)}
        layers |= {f"self_attn.{n}.Wqkv": (768, 256), f"self_attn.{n}.out_proj": (256, 256)}
        layers |= {f"cross_attn.{n}.{name}": (256, 256) for name in ("to_qk", "to_v", "to_out")}
        for block in (f"self_attn.{n}", f"cross_attn.{n}"):
            layers |= {f"{block}.ffn.0": (512, 512), f"{block}.ffn.1": (512,), f"{block}.ffn.3": (256, 512)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {name: torch.full(shape, number / 1000) for number, (name, shape) in enumerate(shapes.items())}


def test_the_authors_lightglue_loads_with_its_leftovers(weights, tmp_path):
    torch.save(state := authors_lightglue(), "superpoint_lightglue.pth")
    matcher = with_matcher(for_extraction("paper", 64, None, weights), None, None, tmp_path).matcher
    module = weights_module.build(matcher, tmp_path)
    assert torch.equal(module.other[8].ffn[3].weight, state["cross_attn.8.ffn.3.weight"])


def test_the_matchers_weights_are_checked_before_extract_works(weights, sample, tmp_path, no_hub):
    for name in ("resnet50.safetensors", "aliked-n16.pth"):
        Path(name).symlink_to(weights / name)
    assert "aliked_lightglue.pth" in refused("extract", sample, "--preset", "aliked", "--weights", ".")
    assert not Path("cache/features").exists()
    last = for_extraction("aliked", None, None, weights)
    assert for_extraction("aliked", None, None, tmp_path, last) == last


def in_hub_cache(revision, file):
    """Laid out as huggingface.co/docs/huggingface_hub/guides/manage-cache describes, with `main` at this revision."""
    repository = Path(os.environ["HF_HUB_CACHE"], "models--kornia--aliked")
    for folder in ("refs", f"snapshots/{revision}"):
        (repository / folder).mkdir(parents=True, exist_ok=True)
    (repository / "refs/main").write_text(revision)
    return shutil.copy(file, repository / "snapshots" / revision / "aliked-n16.pth")


def test_a_changed_hub_repository(weights, no_hub, caplog):
    from huggingface_hub import try_to_load_from_cache

    caplog.set_level(logging.INFO, "sameview")
    first = in_hub_cache("a" * 40, weights / "aliked-n16.pth")
    made = network("aliked", None)
    torch.save({name: 2 * tensor for name, tensor in torch.load(first).items()}, "newer")
    in_hub_cache("b" * 40, "newer")
    assert str(locate("aliked", None)) == try_to_load_from_cache("kornia/aliked", first.name, first.parents[3])
    caplog.clear()
    require(made, None)
    assert str(first) in caplog.text
    first.unlink()
    with pytest.raises(SameviewError, match=r"--weights.*kornia/aliked/commits"):
        require(made, None)


def test_resnet_is_fetched_at_a_fixed_commit(no_hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, file, revision: revision)
    assert len(locate("resnet", None).name) == 40


def test_a_checkpoint_under_another_name_is_named(weights, tmp_path, no_hub, caplog):
    (folder := tmp_path / "mine").mkdir()
    (folder / "aliked_v2.pth").touch()
    with pytest.raises(WeightsUnavailable, match=r"rename it:\s+aliked_v2.pth"):
        locate("aliked", folder)
    caplog.set_level(logging.INFO, "sameview")
    used = in_hub_cache("a" * 40, weights / "aliked-n16.pth")
    identify("aliked", folder)
    assert str(used) in caplog.text
    assert "aliked_v2.pth" in caplog.text


def test_a_proxys_error_is_told(no_hub, monkeypatch):
    def refuse(*args, **kwargs):
        raise FileNotFoundError("Check your connection") from ConnectionError("407 Proxy Authentication Required")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(WeightsUnavailable, match="407 Proxy Authentication"):
        locate("resnet", None)


def test_a_hub_timeout_that_means_never_still_reaches_the_hub(tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_ETAG_TIMEOUT": "1500000000"}
        environment = {"HF_HOME": str(tmp_path), **settings}
        command = [sys.executable, ROOT / "cli.py", "verify", picture("a.jpg"), picture("b.jpg")]
        said = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
        hub.shutdown()
    assert "the hub did not serve timm/resnet18.tv_in1k (HTTPStatusError: Client error '403" in said


def test_unchanged_weights_are_not_read_again(weights, no_hub, monkeypatch):
    monkeypatch.setattr("pipeline.storage.files.SETTLED_NS", 0)
    path = in_hub_cache("a" * 40, weights / "aliked-n16.pth")
    found = identify("aliked", None)
    with monkeypatch.context() as patch:
        patch.delattr(weights_module, "checksum")
        patch.setitem(sys.modules, "huggingface_hub", None)
        assert identify("aliked", None) == found
    torch.save({name: 2 * tensor for name, tensor in torch.load(path).items()}, path)
    assert identify("aliked", None) != found


def test_a_model_refuses_other_weights(model, weights, sample):
    state = safetensors.numpy.load_file(weights / "resnet50.safetensors")
    safetensors.numpy.save_file(state | {"bn1.bias": state["bn1.bias"] + 1}, "resnet50.safetensors")
    image = sample / "camera1/sedan_0000.jpg"
    assert "does not hold the resnet weights" in refused("verify", image, image, "--model", model, "--weights", ".")


@pytest.mark.parametrize(
    "harm",
    [
        flip_a_bit,
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"x"),
        lambda path: os.truncate(path, 50),
        lambda path: path.write_bytes(pickle.dumps(RunsCode())),
        lambda path: safetensors.numpy.save_file({"x": np.zeros(1)}, path),
    ],
)
def test_bad_model(model, harm):
    (path := Path("model")).write_bytes(model.read_bytes())
    harm(path)
    with pytest.raises(SameviewError, match="damaged, or is not a sameview model"):
        Model.load(path)
    assert not Path("ran").exists()


def test_newer_model(model, monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT", 2)
    Model.load(model).save(Path("newer"))
    with pytest.raises(SameviewError, match="Upgrade sameview"):
        Model.load(Path("newer"))
