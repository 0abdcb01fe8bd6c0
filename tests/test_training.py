import logging
import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from pipeline.cache.folder import Cache
from pipeline.cache.runs import Run
from pipeline.datasets.images import digest
from pipeline.datasets.records import Dataset, Record
from pipeline.errors import SameviewError
from pipeline.heads import training
from pipeline.heads.base import Job
from pipeline.heads.training import Schedule, Sing, cosine_decay, step_decay, train
from pipeline.protocol.pairs import PAIR
from pipeline.stages.encoders import image_reader
from pipeline.storage.files import write_arrays

OPTIMIZERS = {
    "sing": lambda groups: Sing(groups, 0.01, weight_decay=0.1),
    "adamw": lambda groups: torch.optim.AdamW(groups, 0.01),
    "sgd": lambda groups: torch.optim.SGD(groups, 0.01, momentum=0.9),
}
RESUMABLE = Job(checkpoint=Path("checkpoint.npz"))


def fitted(job, optimizer="sing", validated=False, die_at=None):
    """A network with dropout, running statistics and two parameter groups, on random data. Also the steps taken."""
    torch.manual_seed(0)
    net, taken = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1)), []

    def loss(x):
        if len(taken) == die_at:
            raise KeyboardInterrupt
        taken.append(x)
        return (net(x).float() - x[:, :1]).square().mean()

    train(
        net,
        OPTIMIZERS[optimizer]([{"params": net[:2].parameters(), "lr": 0.1}, {"params": net[2:].parameters()}]),
        Schedule(4, 3, cosine_decay()),
        job,
        batches=lambda rng: rng.random(3),
        load=lambda batch, rng: [rng.normal(batch, size=(8, 3)).astype("f4")],
        loss=loss,
        validate=(lambda: len(taken) if die_at or not job.checkpoint else 99) if validated else None,
    )
    return {name: tensor.numpy() for name, tensor in net.state_dict().items()}, len(taken)


def train_bias(schedule, net=None, lr=0.1, **given):
    net = net or nn.Linear(1, 1)
    usual = {"batches": lambda rng: range(schedule.steps), "load": lambda *_: [], "loss": lambda: net.bias.sum()}
    train(net, torch.optim.SGD(net.parameters(), lr), schedule, Job(), **usual | given)


@pytest.mark.parametrize("validated", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_any_optimizer_resumes_to_the_same_weights(optimizer, validated, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        fitted(RESUMABLE, optimizer, validated, die_at=7)
    resumed, steps = fitted(RESUMABLE, optimizer, validated)
    assert steps == 5
    np.testing.assert_equal(resumed, fitted(Job(), optimizer, validated)[0])


def test_a_checkpoint_of_another_layout_is_passed_over():
    write_arrays(RESUMABLE.checkpoint, {"steps": 4, "loss": 0.5, "epoch": 0}, **{"0": np.zeros(3)})
    np.testing.assert_equal(fitted(RESUMABLE), fitted(Job()))


def test_training_stops_early_and_keeps_the_best_epoch():
    net, losses, seen = nn.Linear(1, 1), iter([3, 1, 2, 2, 0]), []

    def validate():
        seen.append(net.bias.item())
        return next(losses)

    train_bias(Schedule(9, 1, cosine_decay(), patience=2), net, validate=validate)
    assert len(set(seen)) == 4
    assert net.bias.item() == seen[1]


def test_the_schedule_sets_the_rate_and_each_epoch_is_validated():
    net, seen = nn.Linear(1, 1), []
    nn.init.zeros_(net.bias)
    schedule = Schedule(5, 1, step_decay(0.25, [0.6]))
    train_bias(schedule, net, lr=1, validate=lambda: seen.append(-net.bias.item()) or 0)
    assert seen == pytest.approx(np.cumsum([2 / 3, 1, 1, 0.1, 0.1]))


def test_time_spent_waiting_for_data_is_logged(caplog):
    with caplog.at_level(logging.INFO, "sameview"):
        train_bias(Schedule(1, 2, cosine_decay()), load=lambda *_: time.sleep(0.2) or [])
    assert int(re.search(r"(\d+)% of the time spent waiting", caplog.text)[1]) > 20


def test_running_out_of_memory_and_diverging_are_explained():
    def full_card():
        raise torch.OutOfMemoryError

    for loss in (full_card, lambda: torch.empty(2**58)):
        with pytest.raises(SameviewError, match="cpu has no memory for training"):
            train_bias(Schedule(1, 1, cosine_decay()), loss=loss)
    with pytest.raises(SameviewError, match="no finite loss"):
        train_bias(Schedule(1, 1, cosine_decay()), lr=float("inf"))


def test_only_a_large_photo_is_read_as_a_draft():
    Image.new("RGB", (2800, 2100)).save("photo.jpg")
    Image.new("RGB", (1600, 1200)).save("crop.jpg")
    records = [Record(path, "1", digest=digest(Path(path).read_bytes())) for path in ("photo.jpg", "crop.jpg")]
    run = Run(Path("run"), Dataset("", "", records), None, np.array([((0, 1), 0, 0, 0)], PAIR))
    read = image_reader(Cache(Path("cache")), run)
    assert [read(0).size, read(1).size] == [(1400, 1050), (1600, 1200)]


def test_a_steep_gradient_moves_the_weights_no_further_than_the_limit():
    net = nn.Linear(1, 1)
    before = net.bias.item()
    train_bias(Schedule(1, 1, lambda done: 1), net, loss=lambda: 200 * net.bias.sum(), longest_gradient=3)
    assert before - net.bias.item() == pytest.approx(0.1 * 3, abs=1e-5)
