import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates
from scipy.special import expit

from pipeline import Verifier
from pipeline.cache.folder import Cache
from pipeline.datasets.synthetic import draw_sample
from pipeline.errors import SameviewError
from pipeline.heads import FROM_IMAGES, HEADS, make_head, training
from pipeline.heads.base import Job, Pairs
from pipeline.heads.boost_ksvd import thresholded_codes
from pipeline.heads.calibration import Calibration, sigmoid
from pipeline.heads.dictionaries import codes
from pipeline.heads.fusion.alignment import sample as bilinear
from pipeline.heads.model import Model
from pipeline.networks.drnet import DRnetNetwork
from pipeline.networks.features import in_memory
from pipeline.protocol.pairs import TRAIN, VAL
from pipeline.reporting.metrics import calibration_error
from pipeline.stages.run_pairs import open_pairs
from pipeline.stages.train import train
from pipeline.storage.files import write_arrays
from tests.helpers import imports_of, ok, refused

ROWS = [
    *((name, {}) for name in HEADS if name not in FROM_IMAGES),
    ("drnet", {"k": 8, "m": 1}),
    ("boost-ksvd", {"form": "aligned", "seeding": "exhaustive"}),
    ("boost-ksvd-paper", {"calibrate": True, "size": 6}),
]


@pytest.fixture(scope="module")
def shared_cache(matched, tmp_path_factory):
    return Cache(shutil.copytree(matched, tmp_path_factory.mktemp("heads") / "cache"))


@pytest.fixture(scope="module")
def splits(matched):
    run = Cache(matched).run()
    pairs = open_pairs(Cache(matched), run)
    return pairs[run.pairs["split"] == TRAIN], pairs[run.pairs["split"] == VAL], pairs[run.pairs["split"] > VAL]


@pytest.mark.parametrize(("name", "options"), ROWS, ids=str)
def test_a_model_file_gives_the_reports_scores_in_either_order(name, options, shared_cache, weights):
    trained, run = train(shared_cache, name, options, epochs=1), shared_cache.run()
    held = run.pairs["images"][run.pairs["split"] != TRAIN][-4:]
    paths = [[run.dataset.records[image].path for image in pair] for pair in held]
    verifier = Verifier.load(trained.model, weights=weights, cache=shared_cache.root)
    found = [verdict.probability for verdict in verifier.verify_pairs(paths)]
    assert found == pytest.approx(sigmoid(trained.result.log_odds[-4:]), abs=1e-4)
    assert np.ptp(trained.result.log_odds) > 0
    assert verifier.verify(*paths[0][::-1]).probability == pytest.approx(found[0], abs=1e-4)


@pytest.mark.parametrize("name", ["drnet-sp32", "boost-ksvd-joined", "bot"])
def test_a_head_itself_ignores_the_order(name, splits):
    head, test = make_head(name, {}), splits[2]
    head.fit(*splits[:2], Job(epochs=1))
    assert head.score(replace(test, images=test.images[:, ::-1])) == pytest.approx(head.score(test), abs=1e-4)


@pytest.mark.parametrize(("name", "options"), [("fusion", {}), ("drnet", {"m": 0}), ("boost-ksvd", {})], ids=str)
def test_heads_learn(name, options, splits):
    head, test = make_head(name, options), splits[2]
    head.fit(*splits[:2], Job())
    scores = head.score(test)
    assert (scores[test.same, None] > scores[~test.same]).mean() > 0.7


def test_shuffled_labels_score_at_chance(cache, data):
    """Each second image gets another vehicle's labels, so only a leak could tell the pairs apart."""
    with open(data / "manifest.csv") as file:
        rows = list(csv.reader(file))[1:]
    lines = [f"{path},{vehicle},1" for path, vehicle, *_ in rows[::2]]
    vehicles = np.random.default_rng(0).permutation([row[1] for row in rows[1::2]])
    lines += [f"{row[0]},{vehicle},2" for row, vehicle in zip(rows[1::2], vehicles)]
    (data / "manifest.csv").write_text("\n".join(["path,vehicle,camera,color", *(f"{line},any" for line in lines)]))
    ok("extract", data), ok("match", "--folds", 3)
    for options in (["fusion"], ["pcr"], ["drnet", "--option", "m=0", "--epochs", 4]):
        ok("train", "--head", *options)
    rows = [row for row in ok("report", "--format", "json").json if row["split"] == "easy"]
    assert [row["pairs"] for row in rows] == [120] * 3
    assert [row["accuracy"] for row in rows] == pytest.approx([0.5] * 3, abs=0.12)


def test_resumed_training_equals_an_unbroken_one(splits, monkeypatch, caplog):
    def fitted(checkpoint):
        head = make_head("drnet-lg32", {"k": 4, "m": 1})
        head.fit(*splits[:2], Job(epochs=3, checkpoint=checkpoint))
        return head.arrays

    def save_then_die(path, record, **arrays):
        write_arrays(path, record, **arrays)
        if record["step"] == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training.checkpoint, "write_arrays", save_then_die)
    with pytest.raises(KeyboardInterrupt):
        fitted(Path("checkpoint.npz"))
    np.testing.assert_equal(fitted(Path("checkpoint.npz")), fitted(None))  # from the start, it would die again


@pytest.mark.parametrize("name", ["fusion", "drnet", "bot", "pcr"])
def test_heads_take_a_backbone_of_any_width_and_sign(name, splits):
    def narrow(column, images):
        values = splits[0].features(column, images)
        return values[..., :40] - np.float16(0.5) if column in ("pooled", "grid") else values

    train_pairs, val, test = (replace(pairs, features=narrow) for pairs in splits)
    head = make_head(name, {"m": 0} if name == "drnet" else {})
    head.fit(train_pairs, val, Job(epochs=1))
    assert np.ptp(head.score(test)) > 0  # and so not NaN


def padded_pairs():
    """Twelve pairs of four points, of which each image has from none to all."""
    rng = np.random.default_rng(0)
    columns = {
        "indices": np.where(np.arange(4) < np.arange(24).reshape(12, 2, 1) % 5, 1, -1),
        "descriptors": rng.normal(size=(12, 2, 4, 16)).astype("f2"),
        "positions": rng.uniform(-1, 1, (12, 2, 4, 2)).astype("f4"),
        "pooled": rng.normal(size=(24, 8)).astype("f2"),
    }
    read = in_memory(columns)
    return Pairs(np.arange(24).reshape(12, 2), np.arange(12), read, read, np.arange(12) % 2 == 0)


@pytest.mark.parametrize("options", [{"m": 1, "resnet": False}, {"m": 0}], ids=str)
def test_a_loaded_drnet_compiles_and_scores_as_in_torch(options, caplog):
    pairs, fitted, loaded = padded_pairs(), make_head("drnet", options), make_head("drnet", options)
    fitted.fit(pairs, pairs, Job(epochs=3))
    loaded.arrays = fitted.arrays
    assert loaded.score(pairs) == pytest.approx(fitted.score(pairs), abs=1e-3)
    assert "does not compile" not in caplog.text


def test_verify_with_drnet_imports_no_torch(shared_cache, weights):
    model = train(shared_cache, "drnet", {"k": 4, "m": 0}, epochs=1).model
    images = [record.path for record in shared_cache.run().dataset.records[:2]]
    ok(*(words := ["verify", *images, "--model", model, "--weights", weights]))  # compiles it
    assert not imports_of(*words) & {"torch", "kornia", "sklearn"}


def test_drnets_rotary_angles_are_float32_when_it_trains_in_bfloat16():
    net, positions, given = DRnetNetwork(4, 16, 0, 1), torch.rand(3, 2, 4, 2), []
    net.blocks[0].register_forward_pre_hook(lambda block, inputs: given.append(inputs[2]))
    with torch.autocast("cpu", torch.bfloat16):
        net(torch.cat([torch.rand(3, 2, 4, 16), positions], -1), torch.ones(3, 2, 4, dtype=bool), None)
    torch.testing.assert_close(given[0], net.encoding(positions[:, 0]))


def test_a_drnet_step_never_waits_for_a_value():
    """Meta tensors have no values, so anything that would make a GPU synchronise fails on them."""
    net = DRnetNetwork(4, 16, 8, 1).to("meta")
    net._rotation = lambda positions: net.encoding(positions)  # autocast does not know the meta device
    net(*training.tensors(make_head("drnet", {})._inputs(padded_pairs()), "meta")).sum().backward()
    training.Sing(net.parameters()).step()
    assert all(weight.grad is not None for weight in net.parameters())


def test_the_sigmoid_and_bilinear_sampling_are_scipys():
    x = np.linspace(-700, 700, 1001)
    np.testing.assert_allclose(sigmoid(x), expit(x))
    rng = np.random.default_rng(0)
    image, at = rng.random((8, 8)), rng.uniform(-1.2, 1.2, (50, 2))
    expected = map_coordinates(image, (at.T[::-1] + 1) * 4 - 0.5, order=1, mode="nearest")
    assert bilinear(image[..., None], at)[:, 0] == pytest.approx(expected, abs=2e-3)


def test_the_papers_row_codes_by_eq_10_unless_its_model_learned_from_the_lasso(splits):
    faster = make_head("boost-ksvd-joined", {"input": "image", "size": 4})
    faster.fit(*splits[:2], Job())
    paper = make_head("boost-ksvd-paper", {"size": 4})
    paper.arrays = dict(faster.arrays)  # what that row's model files held in the first release
    np.testing.assert_equal(paper.score(splits[2]), faster.score(splits[2]))
    paper.fit(*splits[:2], Job())
    atoms = paper.arrays["atoms"][0]
    assert paper.encode(atoms, atoms) == pytest.approx(thresholded_codes(atoms, atoms, 0.01), abs=1e-7)
    assert paper.encode(atoms, atoms) != pytest.approx(faster.encode(atoms, atoms), abs=1e-7)


def test_the_svm_sees_a_bounded_sample_of_the_pool(splits, monkeypatch):
    monkeypatch.setattr(codes, "SVM_PAIRS", 20)
    head = make_head("pcr", {})
    head.fit(*splits[:2], Job())
    assert len(head.arrays["support"]) <= 20 < len(splits[0])


def test_calibration_and_false_accept_rates():
    rng, same = np.random.default_rng(0), np.arange(20_000) % 2 == 0
    val, test = (7 + 0.01 * rng.normal(3 * same) for _ in range(2))
    calibration = Calibration.fit(val, same, log_odds=False)
    assert calibration_error(calibration(test), same) < 0.01
    for rate in (0.1, 0.01):
        assert (calibration(test[~same]) > calibration.threshold(rate)).mean() == pytest.approx(rate, rel=0.3)
    assert calibration.threshold(1e-7) > calibration(test[~same]).max()
    with pytest.raises(SameviewError, match="between 0 and 1"):
        calibration.threshold(5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--head", "svm"], "Choose from: ratio"),
        (["--head", "drnet", "--option", "depth=3"], "It has: resnet, input, k, m"),
        (["--head", "drnet", "--option", "k=many"], "non-negative int"),
        (["--head", "drnet", "--option", "k=64"], "sameview match --k 64"),
        (["--head", "ksvd", "--option", "calibrate=true"], "needs input=image"),
        (["--head", "external"], "needs --from"),
    ],
)
def test_bad_options(words, message, shared_cache):
    assert message in refused("train", *words, "--cache", shared_cache.root)


def test_external_embeddings_and_scores(cache, sample):
    records = Cache(cache).run().dataset.records
    paths, perfect = [record.path for record in records], np.eye(60)[[int(record.vehicle) for record in records]]
    np.savez("perfect.npz", paths=paths, embeddings=perfect)
    ok("train", "--head", "external", "--from", "perfect.npz")
    rows = ok("pairs", sample).rows

    def scored(name, rows, sign):
        lines = (f"{row['image1']},{row['image0']},{sign * (50 + int(row['same']))}" for row in rows)
        Path(name).write_text("\n".join(["image0,image1,score", *lines]))
        return "train", "--head", "external", "--from", name

    ok(*scored("other.csv", rows, 1))
    report = ok("report", "--format", "json").json
    assert {(row["head"], row["accuracy"]) for row in report} == {("external:perfect", 1), ("external:other", 1)}
    assert "negate them" in refused(*scored("distances.csv", rows, -1))
    assert "lacks some" in refused(*scored("part.csv", rows[:-1], 1))
    np.savez("pickled.npz", paths=np.array(paths, object), embeddings=perfect)
    assert "no pickles" in refused("train", "--head", "external", "--from", "pickled.npz")


def test_across_data_sets(cache, model, tmp_path):
    assert "inflated" not in ok("score", "--model", model).out
    draw_sample(tmp_path / "other", 15, seed=1)
    ok("extract", "other"), ok("match"), ok("score", "--model", model, "--name", "first")
    run = Cache(cache).run()
    hard = open_pairs(Cache(cache), run)[run.pairs["split"] == 3]
    row = ok("report", "--format", "json").json[-1]
    assert (row["head"], row["accuracy"]) == (
        "fusion:first",
        ((Model.load(model).log_odds(hard) > 0) == hard.same).mean(),
    )
    ok("match", "--k", 8)
    assert "other networks' features" in refused("score", "--model", model)


def test_scoring_on_images_that_a_model_learned_from_is_flagged(cache, model):
    ok("match", "--seed", 1)
    assert "inflated" in ok("score", "--model", model).out
