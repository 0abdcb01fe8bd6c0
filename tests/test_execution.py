"""Devices, runtimes and image sets, on toy networks. Cards are mocked."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pipeline.cache.folder import Cache
from pipeline.errors import SameviewError
from pipeline.execution import devices, runtime
from pipeline.execution.eager import Eager
from pipeline.execution.runner import Resources, Work
from pipeline.inference import image_set
from pipeline.networks import features
from pipeline.networks.presets import PRESETS, Network, Networks, Preset
from pipeline.networks.table import NETWORKS
from pipeline.networks.weights import for_extraction, network, with_matcher
from tests.helpers import ROOT, picture
from tests.toys import Function, colours, mean_colour, pixel_grid


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(NETWORKS, "pixels", pixel_grid())
    monkeypatch.setitem(PRESETS, "toy", Preset("pixels", None, "nearest"))
    return with_matcher(for_extraction("toy", None, None, None), None, None, None)


@pytest.fixture
def only(monkeypatch):
    def networks(entry):
        monkeypatch.setitem(NETWORKS, entry.name, entry)
        return Networks.only(network(entry.name, None))

    return networks


@pytest.fixture
def cards(monkeypatch):
    """Gives the machine a driver, and cards of these compute capabilities."""

    def install(*capabilities):
        monkeypatch.delenv("SAMEVIEW_DEVICE")
        monkeypatch.setattr(devices, "_found", devices._found.__wrapped__)
        monkeypatch.setattr(devices.shutil, "which", lambda name: name)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda number: "a card")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_100", "compute_120"])

    return install


def test_auto_passes_over_a_card_with_no_kernels(cards, caplog):
    cards((6, 1), (8, 9), (9, 0), (13, 0))
    assert devices.devices("auto") == ["cuda:1", "cuda:3"]
    assert "no kernels for cuda:0" in caplog.text
    with pytest.raises(SameviewError, match="no kernels for cuda:2"):
        devices.devices("cuda:2")


def test_auto_says_when_a_driver_is_of_no_use(cards, caplog):
    cards()
    assert devices.devices("auto") == ["cpu"]
    assert "runs on the CPU" in caplog.text


def test_the_device_can_be_pinned(cards, monkeypatch):
    cards((8, 0))
    monkeypatch.setenv("SAMEVIEW_DEVICE", "cpu")
    assert (devices.devices("auto"), devices.devices("cuda")) == (["cpu"], ["cuda:0"])


def test_every_core_decodes_for_the_cards(cards, toy, monkeypatch):
    cards((8, 0), (8, 0))
    monkeypatch.setattr(runtime, "cores", lambda: 12)
    assert [engine.device for engine in runtime.engines(None, "auto", toy.backbone, 999)] == ["cuda:0", "cuda:1"] * 6


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_cores_follow_a_containers_quota(files, expected, monkeypatch, tmp_path):
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    monkeypatch.setattr(devices, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    assert devices.cores.__wrapped__() == (expected or 8)


def test_idle_threads_sleep(toy):
    code = "import os, pipeline; print(os.environ['OMP_WAIT_POLICY'])"
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=ROOT, text=True) == "PASSIVE\n"
    compiled = runtime.Compiled(runtime.graph_of(toy.backbone, None, [np.zeros((1, 16, 16, 3), "u1")]), 2)
    assert compiled.session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_loaded_networks_are_bounded(toy, monkeypatch):
    monkeypatch.setattr(runtime, "cores", lambda: 64)
    assert len({runtime.engines(None, "cpu", toy.backbone, items)[0] for items in range(1, 99)}) == 2
    monkeypatch.setattr(runtime, "_loaded", {})
    monkeypatch.setenv("SAMEVIEW_RUNTIME", "torch")
    for number in range(20):
        runtime.Engine(None, "cpu").run(Network("pixels", options={"n": number}), np.zeros((1, 16, 16, 3), "u1"))
    assert len(runtime._loaded["cpu"]) == runtime.MOST_LOADED


def test_threads_do_not_take_each_others_memory():
    held = []

    def hungry(x):
        if held:
            raise torch.OutOfMemoryError
        held.append(x)
        time.sleep(0.05)
        return [held.pop()]

    runners = [Eager(Function(hungry), "cpu", half=False) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        assert [len(out[0]) for out in pool.map(lambda runner: runner(np.zeros(8)), runners * 2)] == [8] * 4


def test_tf32_is_off_while_a_network_runs_and_only_then():
    runner = Eager(Function(lambda x: [torch.tensor([torch.backends.cudnn.allow_tf32])]), "cpu", half=False)
    assert not runner(np.zeros(1))[0]
    assert torch.backends.cudnn.allow_tf32


def test_no_memory_for_the_weights():
    class Heavy(torch.nn.Module):
        def to(self, device):
            raise torch.OutOfMemoryError

    with pytest.raises(SameviewError, match=r"cuda:0 has no memory .* give --device cpu"):
        Eager(Heavy(), "cuda:0", half=True)


@pytest.mark.parametrize("chosen", ["onnx", "torch"])
def test_a_real_refusal_of_memory_is_a_message(chosen, only, monkeypatch):
    """Asks for as many petabytes as the brightest pixel says, which is none in the image that is traced."""
    monkeypatch.setenv("SAMEVIEW_RUNTIME", chosen)
    greedy = only(colours("greedy", function=lambda rgb: (torch.arange(rgb.long().max() * 2**47 + 3).float()[None],)))
    image_set.in_memory(greedy, [np.zeros((8, 8), "u1")], Resources())
    with pytest.raises(SameviewError, match="cpu has no memory"):
        image_set.in_memory(greedy, [np.full((8, 8), 9, "u1")], Resources())


def test_other_errors_are_not_taken_for_memory():
    with pytest.raises(RuntimeError, match="shapes"), devices.enough_memory("cpu", "this"):
        raise RuntimeError("shapes differ")


def test_the_torch_runtime_equals_the_compiled_one(toy, monkeypatch):
    def computed():
        images = image_set.in_memory(toy, [picture("a.png"), picture("b.png")], Resources())
        return images.features("grid", np.arange(2)), images.pair_records(np.array([[0, 1]]), Resources())("scores", 0)

    compiled = computed()
    monkeypatch.setenv("SAMEVIEW_RUNTIME", "torch")
    monkeypatch.delattr(runtime.Compiled, "__call__")
    for ours, theirs in zip(computed(), compiled):
        assert ours == pytest.approx(theirs, abs=0.01)


def test_a_network_that_does_not_export_runs_in_torch(only, caplog):
    odd = only(colours("odd", function=lambda rgb: (torch.fft.fft(mean_colour(rgb)[0], 1).real.expand(-1, 3),)))
    read = image_set.in_memory(odd, [np.full((8, 8), 7, "u1")], Resources()).features
    assert read("colour", np.array(0)).tolist() == [7, 7, 7]
    assert "odd does not compile" in caplog.text


@pytest.mark.parametrize("factor", [float("nan"), 1e6], ids=["nan", "too large for float16"])
def test_features_that_are_not_finite_are_never_cached(factor, only):
    broken = only(colours(f"broken{factor:.0f}", function=lambda rgb: (mean_colour(rgb)[0] * factor,)))
    with pytest.raises(SameviewError, match="not finite"):
        image_set.through_cache(broken, [picture("a.png")], Cache(Path("cache")), Resources())
    assert not list(Path("cache").rglob("*.h5"))


def test_unreadable_images_are_left_out_by_number_and_copies_count_once(toy, caplog):
    array = np.asarray(Image.open(picture("a.png")))
    Path("bad.jpg").write_text("no image")
    empty = Image.fromarray(array).crop((3, 3, 3, 9))
    sources = [array[:0], array, None, picture("b.png"), Image.open("a.png"), "bad.jpg", empty, "b.png", array[::-1]]
    images = image_set.through_cache(toy, sources, Cache(Path("cache")), Resources())
    assert images.numbers.tolist() == [-1, 1, -1, 0, 1, -1, -1, 0, 2]
    assert all(name in caplog.text for name in ("image 0:", "image 2:", "image 6:", "bad.jpg"))
    alone = image_set.in_memory(toy, ["b.png", array, array[::-1]], Resources())
    assert np.array_equal(images.features("grid", np.arange(3)), alone.features("grid", np.arange(3)))
    assert image_set.through_cache(toy, [None], Cache(Path("cache")), Resources()).numbers.tolist() == [-1]
    for unreadable in (None, empty, "bad.jpg"):
        with pytest.raises(SameviewError, match="Cannot use"):
            image_set.in_memory(toy, [array, unreadable], Resources())


def test_pairs_of_files_are_matched_once(toy, monkeypatch):
    cache, sources = Cache(Path("cache")), [*map(picture, ("a.png", "b.png", "c.png")), Image.open(picture("d.png"))]
    images, pairs = (
        image_set.through_cache(toy, sources, cache, Resources()),
        np.array([[0, 3], [0, 1], [3, 2], [2, 1]]),
    )
    expected = images.pair_records(pairs, Resources())("matches", np.arange(4))
    assert np.array_equal(images.pair_records(pairs, Resources(), cache)("matches", np.arange(4)), expected)
    monkeypatch.delattr(features, "match")
    assert np.array_equal(images.pair_records(pairs[1::2], Resources(), cache)("matches", np.arange(2)), expected[1::2])


def test_a_gpu_gets_whole_batches_of_pairs(toy):
    work = Work([toy.matcher], 512, print, print)
    assert [len(share) for share in work.shares(16, on_gpu=True)] == [256, 256]
    assert len(work.shares(16, on_gpu=False)) == 16
