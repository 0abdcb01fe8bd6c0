import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from pipeline import Verifier
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Record
from pipeline.inference.scoring import Scorer
from pipeline.protocol.retrieval import Retrieval
from pipeline.reporting.ranking import query_figures
from pipeline.stages import rank
from tests.helpers import ok, picture, refused


def expected(queries, images, score):
    """The figures as the field computes them, from (path, vehicle, camera) and a score of two paths."""
    found = []
    for path, vehicle, camera in queries:
        ranked = [each for each in images if each[0] != path and not (camera and each[1:] == (vehicle, camera))]
        scores, true = [score(path, each[0]) for each in ranked], np.array([each[1] == vehicle for each in ranked])
        if true.any():
            in_order = true[np.argsort(scores)[::-1]]
            found.append([average_precision_score(true, scores), in_order[0], in_order[:5].any()])
    return pytest.approx(dict(zip(("map", "rank1", "rank5", "queries"), [*np.mean(found, 0), len(found)])))


def figures(found):
    return {key: found[key] for key in ("map", "rank1", "rank5", "queries")}


def embed(images):
    """Writes noisy embeddings of each image's vehicle, and returns their cosine."""
    rng = np.random.default_rng(0)
    centres = {vehicle: rng.normal(size=8) for _, vehicle, _ in images}
    vectors = {path: centres[vehicle] + rng.normal(size=8) for path, vehicle, _ in images}
    np.savez("tool.npz", paths=list(vectors), embeddings=list(vectors.values()))
    return lambda a, b: vectors[a] @ vectors[b] / np.linalg.norm(vectors[a]) / np.linalg.norm(vectors[b])


def ranked(*words):
    return ok("rank", *words, "--format", "json").json


def test_ties_count_as_the_mean_of_every_order():
    scores, true = np.array([3, 3, 3, 2, 2, 2, 1.0]), np.array([0, 0, 0, 1, 0, 1, 1], bool)
    for truth in (true, ~true, np.arange(7) == 4, np.arange(7) == 0):
        orders = [[*a, *b, 6] for a in itertools.permutations(range(3)) for b in itertools.permutations(range(3, 6))]
        each = [(average_precision_score(t, -np.arange(7)), t[0], t[:5].any()) for t in truth[orders]]
        assert query_figures(scores, truth) == pytest.approx(np.mean(each, 0))


def test_a_query_is_answerable_by_its_vehicle_from_another_or_an_unknown_camera():
    labels = ["a1", "a1", "b1", "b2", "c", "c", "d", "e1", "e", "f1", "f2"]
    records = [Record(str(number), label[0], label[1:]) for number, label in enumerate(labels)]
    retrieval = Retrieval(records, queries=np.arange(11), gallery=np.arange(10))
    assert retrieval.answerable.queries.tolist() == [2, 3, 4, 5, 7, 8, 10]


def test_veris_queries_search_its_test_half(monkeypatch):
    def images(folder, vehicles, cameras):
        names = itertools.product(vehicles, cameras, range(2))
        return [(str(picture(f"VeRi/{folder}/{v:04}_c00{c}_0000000{n}_0.jpg")), v, c) for v, c, n in names]

    tested = images("image_test", range(12), (1, 2, 3)) + images("image_test", [12], [1])
    images("image_train", range(20, 24), (1, 2))
    Path("VeRi/image_query").mkdir()
    for path, _, _ in (queries := tested[::4]):
        shutil.copy(path, "VeRi/image_query")
    monkeypatch.setattr(rank, "SCORES_AT_ONCE", 500)
    cosine = embed(tested)
    found = ranked("VeRi", "--from", "tool.npz")
    assert figures(found) == expected(queries, tested, cosine)
    assert 0.2 < found["map"] < 0.9
    assert (found["gallery"], found["own_queries"], found["queries_without_match"]) == (74, True, 1)

    embed(tested[1:])
    assert "lacks 1 of the query and gallery images" in refused("rank", "VeRi", "--from", "tool.npz")
    monkeypatch.setattr("pipeline.inference.rank.MAX_COSINES", 100)
    assert "over the limit" in refused("rank", "VeRi", "--from", "tool.npz")


def test_a_manifest_names_its_queries():
    images = [(str(picture(f"{v}-{c}.png")), v, c) for v in range(1, 13) for c in "abc"]
    splits = ["train" if v > 9 else "query" if c == "a" else "gallery" for _, v, c in images]
    rows = (f"{path},{vehicle},{camera},{split}\n" for (path, vehicle, camera), split in zip(images, splits))
    Path("set.csv").write_text("path,vehicle,camera,split\n" + "".join(rows))
    queries, tested = ([each for each, own in zip(images, splits) if own == split] for split in ("query", "gallery"))
    cosine = embed(images)
    assert figures(ranked("set.csv", "--from", "tool.npz")) == expected(queries, tested, cosine)


def test_without_cameras_each_image_queries_the_rest_and_a_copy_is_no_match():
    images = [(str(picture(f"set/{v}/{n}/a.png")), v, "") for v in range(8) for n in range(3)]
    cosine = embed(images)
    shutil.copy(images[0][0], "set/0/0/copy.png")
    for vehicle in (1, 2):
        picture(f"set/{vehicle}/0/disputed.png", seed=1)
    words = ["set", "--from", "tool.npz", "--levels"]
    found = ranked(*words, "vehicle,skip")
    assert figures(found) == expected(images, images, cosine)
    assert (found["images_without_camera"], found["images_left_out"]) == (24, 2)
    for out in ("figures.txt", "figures.json") * 2:
        ok("rank", *words, "vehicle,skip", "--out", out)
    assert "no camera label" in Path("figures.txt").read_text()
    assert "No query has a true match" in refused("rank", *words, "vehicle+camera,skip")


@pytest.fixture
def few(sample):
    """Some of the sample's images, in a manifest."""
    records = sorted(read_dataset(sample).records, key=lambda record: record.vehicle)[::-1]
    images = [(record.path, record.vehicle, record.camera) for record in records[:6] + records[-8:]]
    Path("few.csv").write_text("path,vehicle,camera\n" + "".join(",".join(image) + "\n" for image in images))
    return images


@pytest.mark.parametrize("head", [["ratio"], ["pcr", "--option", "size=2"], ["bot", "--epochs", 1]])
def test_the_figures_are_of_the_models_own_scores(head, cache, few):
    ok("train", "--head", *head, "--out", "model")
    pairs = list(itertools.permutations([path for path, _, _ in few], 2))
    verdicts = Verifier.load("model", cache=cache).verify_pairs(pairs)
    own = {pair: verdict.probability for pair, verdict in zip(pairs, verdicts)}
    found = ranked("few.csv", "--model", "model")
    by_query = [
        query_figures(*map(np.array, zip(*((own[a, b], v == w) for b, w, _ in few if a != b)))) for a, v, _ in few
    ]
    assert [found[key] for key in ("map", "rank1", "rank5")] == pytest.approx(np.mean(by_query, 0))
    assert found["shortlist"] is None
    assert 0 < found["images_learned_from"] == 14 - found["unseen"]["queries"]
    assert "inflated" in " ".join(found["notes"])


def test_a_shortlist_is_declared_and_limits_the_models_work(cache, few, model, monkeypatch):
    scored, log_odds = [], Scorer.log_odds
    monkeypatch.setattr(Scorer, "log_odds", lambda *given: scored.append(given[2]) or log_odds(*given))
    short = ranked("few.csv", "--model", model, "--shortlist", 3)
    assert (short["shortlist"], len(scored[0])) == (3, 14 * 3)
    assert (scored[0][:, 0] != scored[0][:, 1]).all()
    all_others, whole = (ranked("few.csv", "--model", model, "--shortlist", length) for length in (13, 14))
    assert (figures(all_others), whole["shortlist"]) == (figures(whole), None)
    monkeypatch.setattr("pipeline.inference.rank.AFFORDABLE_MATCHED_PAIRS", 14 * 2)
    monkeypatch.setattr("pipeline.inference.rank.SHORTEST_LIST", 1)
    assert "a shortlist of 2 images" in ok("rank", "few.csv", "--model", model).out
