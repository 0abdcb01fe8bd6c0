import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers import REAL_WEIGHTS, ok

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    """Compiled networks go to a folder of the tests' own, and no setting of the user's applies.

    A test runs on the CPU unless it names a card.
    """
    for name in ("SAMEVIEW_CACHE", "SAMEVIEW_WEIGHTS", "SAMEVIEW_RUNTIME"):
        os.environ.pop(name, None)
    os.environ["SAMEVIEW_DEVICE"] = "cpu"
    os.environ["XDG_CACHE_HOME"] = os.environ.get("SAMEVIEW_TEST_HOME") or str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Every network's weights, random from a seed."""
    from benchmarks.seeded import save_weights

    save_weights(folder := tmp_path_factory.mktemp("weights"))
    return folder


@pytest.fixture(scope="session")
def real_weights(tmp_path_factory, weights):
    """The same, with the real ALIKED and its LightGlue."""
    if not (REAL_WEIGHTS / "aliked_lightglue.pth").exists():
        pytest.skip("ALIKED's real weights are absent: tests/fetch_weights.py gets them")
    folder = tmp_path_factory.mktemp("real")
    for path in [*weights.glob("*.safetensors"), *REAL_WEIGHTS.glob("aliked*.pth")]:
        (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    from pipeline.datasets.synthetic import draw_sample

    draw_sample(folder := tmp_path_factory.mktemp("sample"), 60)
    return folder


@pytest.fixture(scope="session")
def matched(tmp_path_factory, sample, weights):
    """A dense cache of the sample, which no test may change."""
    folder = tmp_path_factory.mktemp("matched")
    ok("extract", sample, "--preset", "dense", "--weights", weights, "--cache", folder)
    ok("match", "--cache", folder)
    return folder


@pytest.fixture
def cache(matched, tmp_path):
    """A copy of it, in the default place."""
    return shutil.copytree(matched, tmp_path / "cache")


@pytest.fixture
def data(sample, tmp_path):
    """A copy of the sample."""
    return shutil.copytree(sample, tmp_path / "data")


@pytest.fixture(scope="session")
def model(tmp_path_factory, matched):
    folder = tmp_path_factory.mktemp("model")
    ok("train", "--cache", shutil.copytree(matched, folder / "cache"), "--out", folder / "fusion.safetensors")
    return folder / "fusion.safetensors"


@pytest.fixture
def no_hub(monkeypatch, tmp_path):
    def refuse(*args, **kwargs):
        raise PermissionError("403")

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
