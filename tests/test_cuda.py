"""The commands on a GPU, against the same commands on the CPU."""

import shutil

import numpy as np
import pytest
import torch

from pipeline import Verifier
from pipeline.datasets.images import image_files
from pipeline.datasets.synthetic_study import draw_study
from pipeline.networks.locating import WeightsUnavailable
from tests.helpers import REAL_WEIGHTS, ok

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

CARD = "cuda"
DEVICES = ("cpu", CARD)


@pytest.fixture(scope="module")
def matched_on_card(tmp_path_factory, sample, real_weights):
    shared = "--weights", real_weights, "--cache", (folder := tmp_path_factory.mktemp("card")), "--device", CARD
    ok("extract", sample, "--preset", "aliked", "--precision", "float32", *shared)
    ok("match", *shared)
    return folder


@pytest.fixture(scope="module")
def built_in():
    try:
        return [Verifier.load(weights=REAL_WEIGHTS, device=device, cache=None) for device in DEVICES]
    except WeightsUnavailable as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    "head",
    [
        "fusion",
        "boost-ksvd",
        "drnet --epochs 3",
        "bot --epochs 3",
        "patches --epochs 2",
        "bot-full --epochs 2 --option size=64",
        "dcc --epochs 2 --option size=64",
    ],
)
def test_a_model_that_a_card_trained_answers_alike_on_both(head, matched_on_card, sample, real_weights):
    shutil.copytree(matched_on_card, "cache")
    ok("train", "--head", *head.split(), "--device", CARD, "--weights", real_weights, "--out", "model")
    first, second = (image_files(sample / camera)[:12] for camera in ("camera1", "camera2"))
    pairs = [*zip(first, second), *zip(first, second[1:])]
    verdicts = [Verifier.load("model", weights=real_weights, device=each).verify_pairs(pairs) for each in DEVICES]
    on_cpu, on_card = ([verdict.probability for verdict in each] for each in verdicts)
    assert np.ptp(on_cpu) > 0.01
    assert on_card == pytest.approx(on_cpu, abs=0.05)


def test_the_built_in_model_finds_the_same_on_both(built_in, sample):
    on_cpu, on_card = (verifier.search(sample / "camera1", sample / "camera2", top=1) for verifier in built_in)
    assert [match.image for match in on_card] == [match.image for match in on_cpu]
    assert [match.probability for match in on_card] == pytest.approx([match.probability for match in on_cpu], abs=0.02)


def test_the_built_in_model_links_the_same_on_both(built_in, tmp_path):
    cameras = draw_study(tmp_path / "study", 90)
    on_cpu, on_card = ({(link.track0, link.track1) for link in each.link(*cameras).links} for each in built_in)
    assert on_card == on_cpu != set()
