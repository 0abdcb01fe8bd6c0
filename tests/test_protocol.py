import csv
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.cache.folder import Cache
from pipeline.cache.indexing import index_dataset
from pipeline.datasets.records import Record
from pipeline.errors import SameviewError
from pipeline.protocol import colours
from pipeline.protocol.pairs import DIFFICULT, EASY, HARD, POSITIVE, RANDOM, TRAIN, draw_pairs
from pipeline.protocol.splits import Protocol
from pipeline.stages.choices import Changes
from pipeline.stages.pair_table import pair_table
from pipeline.stages.pairs import users_pairs
from tests.helpers import picture


def fleet(vehicles=120, cameras=2, views=("",), colours=("red", "blue"), seed=0):
    """Every vehicle has a view that two cameras saw, and a few more images at random."""
    rng, records = random.Random(seed), []
    for vehicle in range(vehicles):
        kind, colour = ("sedan", "suv", "sedan", "bus")[vehicle % 4], rng.choice(colours)
        shots = [(camera, views[0]) for camera in rng.sample(range(cameras), 2)]
        for camera, view in shots + [(rng.randrange(cameras), rng.choice(views)) for _ in range(rng.randrange(4))]:
            key = f"{rng.getrandbits(128):032x}"
            records.append(Record(key, str(vehicle), str(camera), kind, colour, view, digest=key))
    return records


def draw(records, thumbnails=None, **protocol):
    return draw_pairs(records, Protocol(**protocol), thumbnails)


def label(records, pairs, name):
    return np.array([getattr(record, name) for record in records])[pairs["images"]]


FLEETS = st.builds(
    fleet,
    vehicles=st.integers(30, 90),
    cameras=st.integers(2, 6),
    views=st.sampled_from([("",), ("front", "rear", "left")]),
    seed=st.integers(0, 1000),
)


@given(FLEETS, st.integers(0, 1000), st.integers(1, 4))
def test_rules(records, seed, folds):
    pairs = draw(records, seed=seed, folds=folds)
    vehicle, camera, kind, colour, view = (label(records, pairs, name) for name in Record._fields[1:6])
    same, difficult = pairs["kind"] == POSITIVE, pairs["kind"] == DIFFICULT

    assert np.array_equal(vehicle[:, 0] == vehicle[:, 1], same)
    assert (camera[:, 0] != camera[:, 1]).all()
    assert (view[:, 0] == view[:, 1]).all()
    assert "left" not in view[pairs["split"] != TRAIN]
    assert (np.c_[kind[:, 0] == kind[:, 1], colour[:, 0] == colour[:, 1]][difficult]).all()
    assert ((kind == "bus") == (pairs["split"] == HARD)[:, None]).all()
    for fold in range(folds):
        own = [(pairs["split"] == split) & (pairs["fold"] == fold) for split in range(4)]
        splits = [set(vehicle[chosen].ravel()) for chosen in own]
        assert sum(map(len, splits)) == len(set.union(*splits))
        for chosen in own:
            assert Counter(view[chosen & same, 0]) == Counter(view[chosen & ~same, 0])
            assert len({frozenset(pair) for pair in pairs["images"][chosen].tolist()}) == chosen.sum()
    tested = [set(vehicle[(pairs["split"] == EASY) & (pairs["fold"] == fold)].ravel()) for fold in range(folds)]
    assert sum(map(len, tested)) == len(set.union(*tested))


@given(FLEETS, st.integers(2, 100), st.integers(1, 300))
def test_a_larger_pool_extends_a_smaller_one(records, half, more):
    small, large = (draw(records, train_pairs=2 * count) for count in (half, half + more))
    assert np.array_equal(small[small["split"] != TRAIN], large[large["split"] != TRAIN])
    assert np.array_equal(small[small["split"] == TRAIN], large[: (small["split"] == TRAIN).sum()])


@given(FLEETS, st.randoms(use_true_random=True))
def test_the_order_of_rows_changes_nothing(records, rng):
    shuffled = rng.sample(records, len(records))
    assert np.array_equal(label(records, draw(records), "digest"), label(shuffled, draw(shuffled), "digest"))


def test_shares():
    records = fleet(400)
    pairs = draw(records)
    assert np.bincount(pairs["kind"]) / len(pairs) == pytest.approx([0.5, 0.25, 0.25], abs=0.005)
    vehicles = label(records, pairs, "vehicle")
    assert [len(np.unique(vehicles[pairs["split"] == split])) for split in range(4)] == [240, 30, 30, 100]
    assert not np.array_equal(pairs, draw(records, seed=1))


def test_negatives_have_the_positives_mix_of_cameras():
    """Some vehicles were seen by one camera only, so some positives and as many negatives are within one."""
    records = [r._replace(camera="0") if int(r.vehicle) % 3 == 0 else r for r in fleet(600, cameras=3)]
    pairs = draw(records)
    cameras, same = np.sort(label(records, pairs, "camera")), pairs["kind"] == POSITIVE
    positives, negatives = (Counter(map("".join, cameras[side])) for side in (same, ~same))
    assert positives == negatives
    assert positives.keys() == {"00", "01", "02", "12"}


def test_without_colour_labels_difficult_negatives_look_alike():
    records = fleet(400)
    paint = np.array([(200, 20, 20) if record.color == "red" else (20, 20, 200) for record in records], "u1")
    unlabelled = [record._replace(color="") for record in records]
    pairs = draw(unlabelled, lambda images: np.tile(paint[images, None, None], (1, 64, 64, 1)))
    pairs = pairs[pairs["split"] == TRAIN]  # a small split may lack three vehicles of a colour
    alike = np.equal(*label(records, pairs, "color").T)
    assert alike[pairs["kind"] == DIFFICULT].all()
    assert alike[pairs["kind"] == RANDOM].mean() < 0.7


def test_types():
    records = fleet()
    pairs = draw(records, easy_types=("Bus",))
    assert set(label(records, pairs, "type")[pairs["split"] != HARD].ravel()) == {"bus"}
    assert HARD not in draw([record._replace(type=f"other {record.type}") for record in records])["split"]
    with pytest.raises(SameviewError, match="types here: bus, sedan, suv"):
        draw(records, easy_types=("tram",))


def test_cars_under_another_name_are_not_made_the_hard_test():
    def typed(*kinds):
        return [record._replace(type=kinds[int(record.vehicle) % len(kinds)]) for record in fleet()]

    for kinds in (("car", "van", "van"), ("saloon", "saloon", "van")):
        with pytest.raises(SameviewError, match=r"only van would be trained on.* Give --easy-types"):
            draw(typed(*kinds))
        assert HARD not in draw(typed(*kinds), easy_types=kinds)["split"]
    for kinds in (("sedan", "bus", "bus"), ("suv", "van", "bus")):
        pairs = draw(records := typed(*kinds))
        assert set(label(records, pairs, "type")[pairs["split"] == HARD].ravel()) == {"bus"}
    assert HARD not in draw(typed("car", "bus", "truck", "motorcycle"))["split"]


def test_a_manifests_test_split_is_kept():
    records = [r._replace(type="", split="easy" if int(r.vehicle) < 30 else "train") for r in fleet()]
    pairs = draw(records)
    assert np.array_equal(label(records, pairs, "split")[:, 0] == "easy", pairs["split"] == EASY)


def test_refusals():
    with pytest.raises(SameviewError, match="Too few vehicles"):
        draw(fleet(5))
    with pytest.raises(SameviewError, match="at most 5,000,000"):
        Protocol(train_pairs=10**9)


def test_trucks_that_the_user_trains_on_are_not_the_hard_test(caplog):
    records = [r._replace(split=("train", "train", "train", "val", "easy")[int(r.vehicle) % 5]) for r in fleet()]
    pairs = draw(records)
    assert (label(records, pairs, "split") == np.array(["train", "val", "easy", "hard"])[pairs["split"], None]).all()
    assert HARD in draw(records, easy_types=("sedan", "suv"))["split"]
    assert "moves 24 vehicles" in caplog.text


def test_lookalikes_are_the_nearest_three_and_are_found_in_batches():
    records = [record._replace(color="", type="") for record in fleet(600)]
    thumbnails = np.random.default_rng(0).integers(0, 256, (len(records), 8, 8, 3), "u1").repeat(8, 1).repeat(8, 2)
    asked = []
    pairs = draw(records, lambda images: asked.append(images) or thumbnails[images])
    assert len(asked) < (pairs["kind"] == DIFFICULT).sum() / 10

    histograms = colours.histograms(thumbnails[:200])
    similarity = histograms[:50] @ histograms[50:].T
    expected = np.argsort(-similarity, 1, kind="stable")[:, :3]
    assert np.array_equal(colours.nearest(histograms[:50], histograms[50:], 3), expected)


def test_pairs_with_folds_are_read_back_as_they_were_drawn():
    for number in range(40):
        picture(f"set/{number // 2}/{number}.png")
    cache = Cache(Path("cache"))
    header, rows = map(list, pair_table(Path("set"), cache, Changes(folds=3)))
    dataset = index_dataset(Path("set"), cache.root)

    def read_back(rows):
        with open("pairs.csv", "w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        return users_pairs(Path("pairs.csv"), dataset, cache)

    pairs = read_back(rows)
    assert [tuple(paths) for paths in label(dataset.records, pairs, "path")] == [row[:2] for row in rows]
    assert pairs["fold"].tolist() == [row[5] for row in rows]
    assert set(pairs["fold"]) == {0, 1, 2}
    with pytest.raises(SameviewError, match="would inflate"):
        read_back([(*row[:5], 0) for row in rows])
    assert pair_table(Path("set"), cache, Changes())[0] == ["image0", "image1", "same", "kind", "split"]
