"""Draws pairs: half positive, a quarter difficult, a quarter random."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice

import numpy as np

from pipeline.datasets.manifest import LabelledPair
from pipeline.datasets.records import Record
from pipeline.errors import SameviewError, log
from pipeline.protocol.splits import SPLITS, Protocol, majority, split_vehicles

KINDS = ("positive", "difficult", "random")
POSITIVE, DIFFICULT, RANDOM = range(3)
TRAIN, VAL, EASY, HARD = range(4)
PAIR = np.dtype([("images", "i4", 2), ("kind", "u1"), ("split", "u1"), ("fold", "u2")])

TRAIN_PAIRS = 100_000
TEST_PAIRS = 10_000
IMAGES_PER_VEHICLE = 300  # in one view; bounds the list of a vehicle's positive pairs
NEAREST = 3
TRIES = 20

Thumbnails = Callable[[Sequence[int]], np.ndarray]


def histograms(thumbnails: np.ndarray) -> np.ndarray:
    """Unit-length 6×6×6 colour histograms of the middle of (n, 64, 64, 3) images, where the vehicle is."""
    bins = (thumbnails[:, 8:-8, 8:-8] // 43).reshape(len(thumbnails), -1, 3) @ np.array([36, 6, 1], "u1")
    return np.stack([np.sqrt(np.bincount(row, minlength=216) / len(row), dtype=np.float32) for row in bins])


class _Sampler:
    """One split's pairs, as a stream: a longer draw begins with the shorter one."""

    def __init__(self, draw: "_Draw", vehicles: Sequence[str], testing: bool, seed: str) -> None:
        self.draw, self.records, self.vehicles, self.seed = draw, draw.records, vehicles, seed
        self.views = draw.test_views if testing else None
        self.seen: set[tuple[int, int]] = set()
        self.colours: dict[tuple[str, ...], np.ndarray] = {}
        # Pools narrow from a view, to a camera, to a type, to a colour. Each maps vehicles to images.
        pools: dict[tuple[str, ...], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for vehicle in vehicles:
            for images in draw.by_view(vehicle, self.views):
                for image in images:
                    key = self._key(image, vehicle)
                    for depth in range(1, 5):
                        pools[key[:depth]][vehicle].append(image)
        self.pools = {key: list(pool.values()) for key, pool in pools.items()}

    def _key(self, image: int, vehicle: str) -> tuple[str, ...]:
        record = self.records[image]
        return record.view, record.camera, self.draw.types[vehicle], self.draw.colors[vehicle]

    def _positives(self, vehicle: str) -> Iterator[tuple[int, int]]:
        rng = np.random.default_rng(random.Random(f"{self.seed} {vehicle}").getrandbits(64))
        two_cameras = self.draw.seen_by_two(vehicle)
        found = [np.empty((0, 2), np.int32)]
        for group in self.draw.by_view(vehicle, self.views):
            images = rng.permutation(np.array(group, "i4"))[:IMAGES_PER_VEHICLE]
            cameras = np.array([self.records[image].camera for image in images])
            known = cameras != ""
            allowed = (cameras[:, None] != cameras) & known[:, None] & known if two_cameras else True
            found.append(images[np.argwhere(np.triu(np.broadcast_to(allowed, (len(images),) * 2), 1))])
        for a, b in rng.permutation(np.concatenate(found)):
            yield int(a), int(b)

    def positives(self) -> Iterator[tuple[int, int]]:
        """Every positive pair once, the vehicles taking turns so that none outweighs the others."""
        turns = [self._positives(vehicle) for vehicle in self.vehicles]
        while turns:
            left = []
            for turn in turns:
                if pair := next(turn, None):
                    left.append(turn)
                    yield pair
            turns = left

    def _lookalikes(self, keep: int, key: tuple[str, ...]) -> list[list[int]]:
        if key[3]:
            return self.pools[key]
        pool = self.pools[key[:3]]
        if key[:3] not in self.colours:
            self.colours[key[:3]] = self.draw.histograms([images[0] for images in pool])
        distance = -self.colours[key[:3]] @ self.draw.histograms([keep])[0]
        nearest = np.flatnonzero(distance <= np.partition(distance, last := min(NEAREST, len(pool) - 1))[last])
        ranked = (pool[i] for i in nearest[np.argsort(distance[nearest], kind="stable")])
        others = (images for images in ranked if self.records[images[0]].vehicle != self.records[keep].vehicle)
        return list(islice(others, NEAREST))

    def _negative(self, pair: tuple[int, int], kind: int, rng: random.Random) -> tuple[int, int, int] | None:
        """Swaps one image of a positive pair for another vehicle's from the same camera and view."""
        vehicle, cameras = self.records[pair[0]].vehicle, [self.records[image].camera for image in pair]
        sides = [pair, pair[::-1]]
        rng.shuffle(sides)
        # Depth 1 is the last resort: another camera, so long as "one camera or two" stays as it was.
        for depth in (4, 2, 1) if kind == DIFFICULT else (2, 1):
            for keep, swap in sides:
                key = self._key(swap, vehicle)
                pool = self._lookalikes(keep, key) if depth == 4 else self.pools[key[:depth]]
                for _ in range(TRIES if pool else 0):
                    other = rng.choice(rng.choice(pool))
                    found = min(keep, other), max(keep, other)
                    one_camera = self.records[keep].camera == self.records[other].camera
                    fits = self.records[other].vehicle != vehicle and one_camera == (cameras[0] == cameras[1])
                    if fits and found not in self.seen:
                        self.seen.add(found)
                        return *((keep, other) if keep == pair[0] else (other, keep)), kind if depth == 4 else RANDOM
        return None

    def pairs(self, repeat: bool) -> Iterator[tuple[int, int, int]]:
        """Each positive, then its negative. With `repeat`, positives come round again with new negatives."""
        drawn = [0, 0, 0]
        for lap in count() if repeat else [0]:
            before = sum(drawn)
            for turn, pair in enumerate(self.positives()):
                kind = DIFFICULT if drawn[DIFFICULT] <= drawn[RANDOM] else RANDOM
                if negative := self._negative(pair, kind, random.Random(f"{self.seed} {lap} {turn}")):
                    drawn[negative[2]] += 1
                    yield *pair, POSITIVE
                    yield negative
            if sum(drawn) == before:
                return


class _Draw:
    """What the splits of one data set share."""

    def __init__(self, records: Sequence[Record], thumbnails: Thumbnails) -> None:
        self.records, self.thumbnails = records, thumbnails
        self.types, self.colors = majority(records, "type"), majority(records, "color")
        views = {record.view for record in records}
        self.test_views = views & {"front", "rear"} or views - {""} or views
        self.known: dict[int, np.ndarray] = {}
        # By content, so that neither file names nor the order of rows changes the draw.
        self.images: dict[str, list[int]] = defaultdict(list)
        for image in sorted(range(len(records)), key=lambda i: records[i].digest):
            self.images[records[image].vehicle].append(image)

    def by_view(self, vehicle: str, views: set[str] | None) -> list[list[int]]:
        groups = defaultdict(list)
        for image in self.images[vehicle]:
            groups[self.records[image].view].append(image)
        return [images for view, images in groups.items() if views is None or view in views]

    def _cameras(self, images: Sequence[int]) -> int:
        return len({self.records[image].camera for image in images} - {""})

    def seen_by_two(self, vehicle: str) -> bool:
        return self._cameras(self.images[vehicle]) > 1

    def can_test(self, vehicle: str) -> bool:
        size = self._cameras if self.seen_by_two(vehicle) else len
        return any(size(images) > 1 for images in self.by_view(vehicle, self.test_views))

    def histograms(self, images: Sequence[int]) -> np.ndarray:
        if new := [image for image in images if image not in self.known]:
            self.known.update(zip(new, histograms(self.thumbnails(new))))
        return np.stack([self.known[image] for image in images])


def draw_pairs(records: Sequence[Record], protocol: Protocol, thumbnails: Thumbnails) -> np.ndarray:
    """The protocol's pairs, as PAIR rows. Thumbnails are asked for only where colours are not labelled."""
    draw = _Draw(records, thumbnails)
    folds = split_vehicles(records, set(filter(draw.can_test, draw.images)), protocol)
    parts = []
    for fold, splits in enumerate(folds):
        for split, name in enumerate(SPLITS):
            if split == HARD and fold > 0:
                continue
            asked = protocol.train_pairs if split == TRAIN else None
            most = asked or (TRAIN_PAIRS if split == TRAIN else TEST_PAIRS)
            sampler = _Sampler(draw, splits[name], split != TRAIN, f"{protocol.seed} {fold} {name}")
            rows = np.fromiter(islice(sampler.pairs(repeat=bool(asked)), most), (np.int32, 3))
            if not len(rows) and split != HARD:
                raise SameviewError(
                    f"The '{name}' split has no pairs: it needs two vehicles, one of them with two images of the "
                    "same view. Add images, or check the view and split labels."
                )
            if asked and len(rows) < asked:
                log.warning("The training vehicles give only %d pairs, not %d.", len(rows), asked)
            part = np.zeros(len(rows), PAIR)
            part["images"], part["kind"], part["split"], part["fold"] = rows[:, :2], rows[:, 2], split, fold
            if split == HARD:  # dealt among the folds' models in fours, so that each pair counts once
                part["fold"] = np.arange(len(rows)) // 4 % len(folds)
            parts.append(part)
    return np.concatenate(parts)


def given_pairs(listed: Sequence[LabelledPair], images: np.ndarray, records: Sequence[Record]) -> np.ndarray:
    """A user's pairs as PAIR rows, refused if a vehicle that is learned from is in another split too."""
    pairs = np.zeros(len(listed), PAIR)
    pairs["images"] = images
    pairs["kind"] = [KINDS.index(pair.kind) for pair in listed]
    pairs["split"] = [SPLITS.index(pair.split) for pair in listed]
    first: dict[str, LabelledPair] = {}
    for pair, both in zip(listed, images.tolist()):
        for vehicle in (records[image].vehicle for image in both):
            other = first.setdefault(vehicle, pair)
            if other.split != pair.split and {other.split, pair.split} != {"easy", "hard"}:
                raise SameviewError(
                    f"Vehicle {vehicle} is in '{other.split}' (line {other.line}) and in '{pair.split}' (line "
                    f"{pair.line}), which would inflate every result. Keep each vehicle in one split."
                )
    return pairs
