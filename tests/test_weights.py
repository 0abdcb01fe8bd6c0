"""Weights and model files that are absent, damaged, foreign or newer."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from pipeline.errors import SameviewError
from pipeline.heads.model import Model
from pipeline.networks.weights import identify
from pipeline.storage import model_file
from tests.helpers import flip_a_bit, refused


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
        (lambda state: RunsCode(), "damaged"),
        (lambda state: [1, 2], "damaged"),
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
