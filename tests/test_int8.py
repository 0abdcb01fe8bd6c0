"""The 8-bit shortcut: what it changes, who gets it, and what was stored without it."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file

from pipeline.cache.folder import Cache
from pipeline.cache.state import write_state
from pipeline.datasets.images import decode, square
from pipeline.datasets.synthetic import draw_sample
from pipeline.execution.compiled import graph_of
from pipeline.execution.runner import Resources
from pipeline.execution.runtime import Engine
from pipeline.heads.vectors import cosine
from pipeline.inference import image_set
from pipeline.networks import features
from pipeline.networks.locating import WeightsUnavailable
from pipeline.networks.precision import at_precision
from pipeline.networks.table import NETWORKS
from pipeline.networks.weights import for_extraction, identify, network, with_matcher
from tests.helpers import ok, refused


@pytest.fixture(scope="module")
def crops(sample):
    return [decode(sample / f"camera{camera}/sedan_0000.jpg") for camera in (1, 2)]


@pytest.fixture
def measured(real_weights, monkeypatch):
    """A folder whose seeded ResNet-50 passes for the hub's."""
    entry = NETWORKS["resnet"]
    int8 = replace(entry.int8, measured_on=identify("resnet", real_weights))
    monkeypatch.setitem(NETWORKS, "resnet", replace(entry, int8=int8))
    draw_sample(Path("data"), 15)
    return real_weights


def precisions(cache="cache"):
    state = Cache(Path(cache)).state
    return [network.in_int8 for network in (state.current_match or state.extract).networks.every]


def test_the_hubs_resnet_keeps_its_grid_and_nearly_its_pooled_features(crops):
    try:
        exact = network("resnet", None)
    except WeightsUnavailable:
        pytest.skip("the hub does not serve ResNet-50")
    assert exact.weights == exact.entry.int8.measured_on
    pixels, engine = np.stack([square(crop, 256) for crop in crops]), Engine(None, "cpu")
    (pooled, grid), (quick_pooled, quick_grid) = (engine.run(each, pixels) for each in (exact, exact.at("int8")))
    assert np.array_equal(grid, quick_grid)
    assert not np.array_equal(pooled, quick_pooled)
    assert cosine(np.stack([pooled, quick_pooled], 1)).min() > 0.99


def test_onnx_runtime_runs_every_convolution_of_the_pooled_features_in_integers(weights):
    graph = graph_of(network("resnet", weights).at("int8"), weights, [np.zeros((1, 256, 256, 3), "u1")])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession(graph, options)
    operators = Counter(node.op_type for node in onnx.load("fused.onnx").graph.node)
    assert (operators["QLinearConv"], operators["QLinearAdd"]) == (53, 16)


def test_lightglue_keeps_most_matches_and_at_full_depth_all(real_weights, crops):
    extractors = for_extraction("aliked", None, None, real_weights)
    full, exact = (with_matcher(extractors, layers, None, real_weights) for layers in (9, None))
    assert at_precision(full, "int8") == full
    reads, records = image_set.in_memory(extractors, crops, Resources(real_weights)).features.reads, []
    for networks in (exact, at_precision(exact, "int8")):
        read = features.Features(networks, *reads)
        records.append(features.match(Engine(real_weights, "cpu"), read, np.array([[0, 1]])))
    sure = records[0]["match_scores"] > 0.1
    assert sure.sum() > 30
    assert (records[0]["matches"] == records[1]["matches"])[sure].mean() > 0.9
    assert not np.array_equal(records[0]["match_scores"], records[1]["match_scores"])


def test_each_precision_keeps_its_cache_and_scores_the_others_model_as_its_own(measured):
    for cache, options in (("exact", ["--precision", "float32"]), ("quick", [])):
        ok("extract", "data", "--preset", "aliked", "--weights", measured, "--cache", cache, *options)
        ok("match", "--train-pairs", 8, "--cache", cache)
        for again in ([], ["--preset", "aliked"]):
            assert " 0 to do" in ok("extract", "data", "--cache", cache, *again).err
    assert (precisions("exact"), precisions("quick")) == ([False] * 3, [True, False, True])
    assert "aliked, in int8" in ok("status", "--cache", "quick").out

    ok("train", "--head", "ratio", "--cache", "exact", "--out", "model")
    assert "--precision int8" in ok("score", "--model", "model", "--cache", "quick").out
    assert ok("report", "--format", "json", "--cache", "exact").json[0]["precision"] == "float32"
    trained, scored = (
        np.load(next(Path(cache).glob("runs/*/*.scores.npz")))["log_odds"] for cache in ("exact", "quick")
    )
    assert np.array_equal(trained, scored)
    assert " 0 to do" in ok("extract", "data", "--cache", "quick").err
    assert precisions("quick") == [True, False, True]

    ok("extract", "data", "--preset", "dense", "--cache", "exact")
    write_state(Path("exact"), replace(Cache(Path("exact")).state, precision=None))  # as format 1 began
    assert "Keeping float32" in ok("extract", "data", "--preset", "aliked", "--cache", "exact").err
    assert precisions("exact") == [False] * 3
    shutil.rmtree("data")
    assert "gone or changed" in refused("score", "--model", "model", "--cache", "quick")


def test_another_resnet_stays_in_float32_and_reuses_the_matches(real_weights):
    draw_sample(Path("data"), 15)
    ok("extract", "data", "--preset", "aliked", "--weights", real_weights, "--precision", "INT8")
    ok("match", "--train-pairs", 8)
    assert precisions() == [False, False, True]
    assert "Leave out --precision" in refused("extract", "data", "--preset", "dense", "--precision", "int8")

    other = shutil.copytree(real_weights, Path("other"), symlinks=True) / "resnet50.safetensors"
    tensors = {name: -tensor if name == "conv1.weight" else tensor for name, tensor in load_file(other).items()}
    other.unlink()
    save_file(tensors, other)
    assert "30 to do" in ok("extract", "data", "--weights", "other").err
    assert " 0 to do" in ok("match").err
