"""verify, search and the Verifier."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline import SameviewError, Verifier
from pipeline.datasets.synthetic import draw_sample
from pipeline.execution import patch_matching, runtime
from pipeline.inference import scoring
from pipeline.inference.ordering import highest
from pipeline.inference.search import candidates
from pipeline.reporting.csv_text import csv_text
from pipeline.reporting.explain import picture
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


def test_a_list_is_explained_as_each_pair_alone_is(verifier, cameras):
    a, b = cameras[0][0], cameras[1][0]
    Path("bad.jpg").write_text("no image")
    forward, unreadable, backward = verifier.explain_pairs([(a, b), (a, "bad.jpg"), (b, a)])
    assert unreadable is None
    for (verdict, drawn), pair in ((forward, (a, b)), (backward, (b, a))):
        assert verdict == verifier.verify_pairs([pair])[0]
        assert np.abs(np.asarray(drawn, int) - verifier.explain(*pair)[1]).mean() < 0.1


def test_the_highest_keep_their_order_in_a_tie():
    values = np.array([1, 3, 1, -np.inf, 3, 1])
    assert [highest(values, count).tolist() for count in (3, 9)] == [[1, 4, 0], [1, 4, 0, 2, 5, 3]]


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
    found = np.array([(0, 0, 9, 0), (0, 1, 8, 0), (1, 0, 8, 0), (2, 2, 0.5, 0)], candidates.CANDIDATE)
    assert candidates.assign(found, 1, (3, 3), {})[["query", "image"]].tolist() == [(0, 1), (1, 0)]


def test_search_refusals(verifier, cameras):
    with pytest.raises(SameviewError, match="over the limit"):
        verifier.search(cameras[0] * 1000, cameras[1] * 1000)
    with pytest.raises(SameviewError, match="no images"):
        verifier.search(cameras[0][0], ".")


def test_a_query_finds_the_same_in_any_company(verifier, cameras):
    car = Image.open(cameras[0][0])
    frames = [car.crop((k % 3, k // 3, *car.size)) for k in range(12)]
    together = verifier.search(frames, cameras[1])
    assert [match.image for match in together if match.rank == 1] == [str(cameras[1][0])] * 12
    assert [match.image for match in together[:5]] == [match.image for match in verifier.search(frames[0], cameras[1])]


def test_a_tie_of_different_vehicles_is_not_pooled():
    found = np.array([(query, 0, 9, 0) for query in range(3)], candidates.CANDIDATE)
    for between_queries, matches in ((12, 1), (3, 0)):
        within = {"query": lambda rows, _, log_odds=between_queries: np.full(len(rows), log_odds)}
        assert len(candidates.assign(found, 0, (3, 1), within)) == matches


def test_a_file_is_never_its_own_match(verifier, cameras):
    both = cameras[0][:4] + cameras[1][:4]
    first = {match.query: match.image for match in verifier.search(both, both, top=1)}
    assert first == {str(a): str(b) for a, b in zip(both, both[4:] + both[:4])}
    Path("link.jpg").symlink_to(both[0])
    assert verifier.search("link.jpg", both[:1]) == []
    assert verifier.search(shutil.copy(both[0], "copy.jpg"), both)[0].image == str(both[0])


def test_copies_in_a_gallery_count_once(verifier, cameras):
    copies = [shutil.copy(path, f"copy-{path.name}") for path in cameras[1]]
    assert verifier.search(cameras[0][0], cameras[1] + copies) == verifier.search(cameras[0][0], cameras[1])


def test_odd_images_in_memory(verifier, cameras, caplog):
    import torch

    crop = np.array(Image.open(cameras[0][0]))
    found = verifier.search([crop[:0], crop], cameras[1], top=1)
    assert [(match.query, match.image) for match in found] == [(1, str(cameras[1][0]))]
    assert "query 0" in caplog.text
    assert verifier.search(torch.tensor(crop), cameras[1], top=1)[0].image == found[0].image
    for call in (verifier.search, verifier.verify):
        with pytest.raises(SameviewError):
            call(None, cameras[1][0])


@pytest.mark.parametrize("one_to_one", [False, True])
def test_answers_are_plain_python_values(model, cameras, one_to_one):
    verifier = Verifier.load(model, false_accept_rate=0.5)
    answers = verifier.search([Image.open(cameras[0][0])], cameras[1][:2], one_to_one=one_to_one)[:1]
    answers += verifier.verify_pairs([(cameras[0][0], cameras[1][0])])
    assert [json.loads(json.dumps(asdict(answer)))["same"] for answer in answers] == [True, True]


def test_the_same_search_matches_nothing_again(model, cameras):
    words = "search", cameras[0][0], cameras[1][0].parent, "--model", model, "--top", 12
    assert "12 pairs: 0 cached" in ok(*words).err
    assert "12 pairs: 12 cached" in ok(*words).err


def test_search_names_what_can_match_nothing(model, cameras):
    Image.new("RGB", (30, 30), "grey").save("blank.png")
    assert "blank.png is featureless" in ok("search", "blank.png", cameras[1][0], "--model", model).err


def test_answers_replace_only_their_own_kind(model, cameras):
    gallery = shutil.copytree(cameras[1][0].parent, Path("gallery"))
    image, search_words = gallery / cameras[1][0].name, ("search", cameras[0][0], gallery, "--model", model)
    before = image.read_bytes()
    assert "it stays" in refused(*search_words, "--out", image)
    assert "it stays" in refused("verify", *cameras[0][:2], "--model", model, "--explain", image)
    assert image.read_bytes() == before
    assert "not written as .xlsx" in refused(*search_words, "--out", "x.xlsx")
    for name in 2 * ["found.csv", "found.json", "found.html"]:
        ok(*search_words, "--out", name)
    assert json.loads(Path("found.json").read_text())["matches"][0]["image"] == str(image.absolute())
    for name in 2 * ["why.png", "why.html"]:
        verdicts = ok("verify", "--pairs", "found.csv", "--model", model, "--explain", name).rows
    assert [row["same"] for row in verdicts[:1]] == ["1"]
    assert Path("why.html").read_text().count("<img") == len(verdicts) == 5


def test_names_stay_text_in_the_search_page(model, cameras):
    shutil.copy(cameras[0][0], name := '<b id="x">.jpg')
    ok("search", name, cameras[1][0], "--model", model, "--out", "page.html")
    page = Path("page.html").read_text()
    assert ("<b id" not in page, "&lt;b id" in page, "fusion.safetensors (fusion, version" in page) == (True,) * 3


def test_a_picture_tells_accented_names_apart():
    crops = [Image.new("RGB", (8, 8))] * 2
    assert len({picture(crops, [name, ""], None, "", "").tobytes() for name in ("é", "ü", "\udce9", "\udcfc")}) == 4


def test_an_empty_list_of_pairs_says_that_nothing_is_drawn(model):
    Path("none.csv").write_text("image0,image1\n")
    done = ok("verify", "--pairs", "none.csv", "--model", model, "--explain", "why.png")
    assert (done.rows, "why.png is not written" in done.err) == ([], True)


def test_a_sliver_is_drawn(verifier, model, cameras):
    Image.open(cameras[0][0]).resize((900, 1)).save("sliver.png")
    assert verifier.explain("sliver.png", cameras[1][0])[1].height > 380
    ok("search", "sliver.png", cameras[1][0], "--model", model, "--out", "page.html")


def test_threads_share_one_cache(model, cameras, monkeypatch):
    opened, open_cache = [], scoring.Cache

    def slowly(root):
        opened.append(root)
        time.sleep(0.1)
        return open_cache(root)

    monkeypatch.setattr(scoring, "Cache", slowly)
    verifier = Verifier.load(model)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda query: verifier.search(query, cameras[1][:3])[0].image, cameras[0][:3]))
    assert (found, len(opened)) == (list(map(str, cameras[1][:3])), 1)


def test_the_cache_stays_where_it_was_named(model, cameras, monkeypatch):
    verifier = Verifier.load(model, cache="kept")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    verifier.search(cameras[0][0], cameras[1][0])
    assert (Path("../kept/features").is_dir(), list(Path().iterdir())) == (True, [])


@pytest.mark.parametrize("patches", [1, 7, 300])
def test_the_shortlist_is_the_same_compiled_and_on_torch(patches):
    rng = np.random.default_rng(0)
    a, b = ((rng.normal(size=(n, patches, 6)).astype("f4"), np.full((n, patches), 1 / patches, "f4")) for n in (3, 4))
    patch_matching.on_torch(a, b, found := np.empty((3, 4), "f4"), "cpu")
    patch_matching.on_cpu(a, b, compiled := np.empty((3, 4), "f4"))
    cosines = a[0][2] @ b[0][1].T
    assert found[2, 1] == pytest.approx((cosines.max(0).mean() + cosines.max(1).mean()) / 2, abs=1e-5)
    assert found == pytest.approx(compiled, abs=1e-5)
