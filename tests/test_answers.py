"""verify, search and the Verifier."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline import SameviewError, Verifier
from pipeline.datasets.synthetic import draw_sample
from pipeline.execution import runtime
from pipeline.inference import search
from pipeline.reporting.tables import csv_text
from tests.helpers import imports_of, ok, refused


@pytest.fixture(autouse=True)
def _weights(monkeypatch, weights):
    monkeypatch.setenv("SAMEVIEW_WEIGHTS", str(weights))


@pytest.fixture(scope="module")
def cameras(tmp_path_factory):
    """Two lists of the same 12 vehicles, which the model never saw."""
    draw_sample(folder := tmp_path_factory.mktemp("new"), 12, seed=7)
    return [sorted((folder / name).iterdir()) for name in ("camera1", "camera2")]


@pytest.fixture(scope="module")
def verifier(model, weights):
    return Verifier.load(model, weights=weights)


def test_paths_images_and_arrays_agree_with_the_command(verifier, model, cameras, monkeypatch):
    a, b = cameras[0][0], cameras[1][0]
    printed = ok("verify", a, b, "--model", model, "--json").json
    monkeypatch.delattr(runtime, "Compiled")  # nothing is loaded again
    for convert in (str, Image.open, lambda path: np.asarray(Image.open(path))):
        verdict = verifier.verify(convert(a), convert(b))
        assert (verdict.same, verdict.probability) == (True, pytest.approx(printed["probability"], abs=1e-3))
    assert verifier.verify(a, b) == verifier.verify(b, a)
    assert not verifier.verify(a, cameras[1][-1]).same


def test_a_cold_verify_needs_no_torch_and_leaves_no_cache(verifier, model, cameras):
    assert "torch" not in imports_of("verify", cameras[0][0], cameras[1][0], "--model", model)
    assert not Path("cache").exists()


def test_featureless_crops_are_never_the_same(model, cameras):
    lenient, blank = Verifier.load(model, false_accept_rate=0.99), np.full((40, 40, 3), 90, "u1")
    assert not lenient.verify(blank, blank).same
    assert lenient.verify(cameras[0][0], blank).reason == "the second image is featureless"
    assert lenient.search(blank, [blank], one_to_one=True) == []


def test_a_false_accept_rate_moves_the_threshold_only(verifier, model, cameras):
    pair = cameras[0][0], cameras[1][0]
    strict = Verifier.load(model, false_accept_rate=1e-14).verify(*pair)
    assert (strict.same, strict.probability) == (False, verifier.verify(*pair).probability)


def test_a_list_of_pairs_keeps_its_order_and_its_names_as_text(verifier, model, cameras):
    for name, source in {"=a.jpg": cameras[0][0], "b, é.jpg": cameras[1][0], "c.jpg": cameras[1][-1]}.items():
        shutil.copy(source, name)
    Path("bad.jpg").write_text("no image")
    Path("pairs.csv").write_text("Image0;Image1\nc.jpg;=a.jpg\nbad.jpg;c.jpg\n=a.jpg;b, é.jpg\nc.jpg;=a.jpg\n")
    done = ok("verify", "--pairs", "pairs.csv", "--model", model)
    assert [(row["image0"], row["image1"], row["same"]) for row in done.rows] == [
        ("c.jpg", "./=a.jpg", "0"),
        ("bad.jpg", "c.jpg", ""),
        ("./=a.jpg", "b, é.jpg", "1"),
        ("c.jpg", "./=a.jpg", "0"),
    ]
    assert float(done.rows[2]["probability"]) == pytest.approx(verifier.verify("=a.jpg", "b, é.jpg").probability)
    assert "bad.jpg" in done.err
    assert "one of this command's inputs" in refused(
        "verify", "--pairs", "pairs.csv", "--model", model, "--out", "pairs.csv"
    )
    assert "not an image" in refused("verify", "bad.jpg", "c.jpg", "--model", model)


def test_csv_cells_are_never_formulas():
    assert csv_text(["a"], [["=1+1"], ["@x"], [-1.5]]) == "a\n'=1+1\n'@x\n-1.5\n"


def test_explain_marks_the_place_that_differs(model, cameras):
    image = Image.open(cameras[0][0]).resize((200, 200))
    image.save("a.png")
    image.paste(Image.effect_noise((10, 10), 90).resize((50, 50)).convert("RGB"), (50, 75))
    image.save("b.png")
    ok("verify", "a.png", "b.png", "--model", model, "--explain", "changed.png")
    ok("verify", "a.png", "a.png", "--model", model, "--explain", "same.png")
    changed, same = (np.asarray(Image.open(name), int)[-396:-16, 16:396] for name in ("changed.png", "same.png"))
    rows, columns = np.nonzero(np.abs(changed - same).sum(2) > 60)
    assert (columns.mean() / 380, rows.mean() / 380) == pytest.approx((0.375, 0.5), abs=0.08)


def test_search_ranks_and_caches(model, cameras):
    words = "search", cameras[0][0].parent, cameras[1][0].parent, "--model", model, "--top", 3
    rows = ok(*words).rows
    assert list(rows[0]) == ["query", "rank", "image", "probability", "same"]
    assert [(row["query"], row["rank"]) for row in rows] == [(str(q), rank) for q in cameras[0] for rank in "123"]
    assert [row["image"] for row in rows[::3]] == list(map(str, cameras[1]))
    again = ok(*words)
    assert "24 cached, 0 to do" in again.err
    assert again.rows == rows


def test_one_to_one_leaves_out_those_with_no_counterpart(verifier, cameras):
    found = verifier.search(cameras[0][:9], cameras[1][3:], one_to_one=True)
    assert {(match.query, match.image) for match in found} <= {(str(a), str(b)) for a, b in zip(*cameras)}
    assert len(found) >= 4


def test_the_probability_allows_for_the_gallerys_size(verifier, cameras):
    def odds(gallery):
        match = verifier.search(Image.open(cameras[0][0]), gallery, top=1)[0]
        assert (match.query, match.image) == (0, str(cameras[1][0]))
        return match.probability / (1 - match.probability)

    assert odds(cameras[1][:1]) == pytest.approx(12 * odds(cameras[1]), rel=0.01)


def test_assignment_is_optimal_not_greedy():
    found = np.array([(0, 0, 9, 0), (0, 1, 8, 0), (1, 0, 8, 0), (2, 2, 0.5, 0)], search.CANDIDATE)
    assert search.assign(found, 1)[["query", "image"]].tolist() == [(0, 1), (1, 0)]


def test_search_refusals(verifier, cameras):
    with pytest.raises(SameviewError, match="over the limit"):
        verifier.search(cameras[0] * 1000, cameras[1] * 1000)
    with pytest.raises(SameviewError, match="no images"):
        verifier.search(cameras[0][0], ".")
