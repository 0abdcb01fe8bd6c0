"""Draws pairs: half positive, a quarter difficult, a quarter random."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from pipeline.datasets.pair_lists import LabelledPair
from pipeline.datasets.records import Record
from pipeline.errors import SameviewError, log
from pipeline.progress import progress
from pipeline.protocol.colours import Colours, Thumbnails, nearest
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
TURNS_AHEAD = 256  # whose look-alikes are found together, as one matrix product
# How many of an image's view, camera, type and colour the images of a pool share with it.
SAME_VIEW, SAME_CAMERA, SAME_TYPE, SAME_COLOUR = range(1, 5)

PoolKey = tuple[str, ...]
Pool = list[list[int]]  # each vehicle's images


class _Turn(NamedTuple):
    """A positive pair, and the chance that picks its negative."""

    pair: tuple[int, int]
    sides: list[tuple[int, int]]  # the image to keep and the one to swap, in the order to try
    rng: random.Random

    @classmethod
    def of(cls, pair: tuple[int, int], seed: str) -> "_Turn":
        rng, sides = random.Random(seed), [pair, pair[::-1]]
        rng.shuffle(sides)
        return cls(pair, sides, rng)


class _Sampler:
    """One split's pairs, as a stream: a longer draw begins with the shorter one."""

    def __init__(self, draw: "_Draw", vehicles: Sequence[str], testing: bool, seed: str) -> None:
        self.draw, self.records, self.vehicles, self.seed = draw, draw.records, vehicles, seed
        self.views = draw.test_views if testing else None
        self.seen: set[tuple[int, int]] = set()
        self.pool_colours: dict[PoolKey, np.ndarray] = {}
        self.alike: dict[tuple[int, PoolKey], Pool] = {}
        self.most_pairs = 0  # if no positive repeats
        pools: dict[PoolKey, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for vehicle in vehicles:
            for images in draw.by_view(vehicle, self.views):
                self.most_pairs += len(images) * (len(images) - 1)
                for image in images:
                    key = self._key(image)
                    for depth in (SAME_VIEW, SAME_CAMERA, SAME_TYPE, SAME_COLOUR):
                        pools[key[:depth]][vehicle].append(image)
        self.pools = {key: list(pool.values()) for key, pool in pools.items()}

    def _key(self, image: int) -> PoolKey:
        record = self.records[image]
        return record.view, record.camera, self.draw.types[record.vehicle], self.draw.colors[record.vehicle]

    def _positives(self, vehicle: str) -> Iterator[tuple[int, int]]:
        seed = f"{self.seed} {vehicle}".encode(errors="surrogatepass")  # a folder's name need not be UTF-8
        rng = np.random.default_rng(random.Random(seed).getrandbits(64))
        two_cameras = self.draw.seen_by_two(vehicle)
        found = [np.empty((0, 2), np.int32)]
        for group in self.draw.by_view(vehicle, self.views):
            images = rng.permutation(np.array(group, "i4"))[:IMAGES_PER_VEHICLE]
            cameras = np.array([self.records[image].camera for image in images])
            known = cameras != ""
            allowed = (cameras[:, None] != cameras) & known[:, None] & known if two_cameras else True
            each_once = np.triu(np.broadcast_to(allowed, (len(images), len(images))), 1)
            found.append(images[np.argwhere(each_once)])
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

    def _find_lookalikes(self, sides: Iterable[tuple[int, int]]) -> None:
        """For each (keep, swap) with no colour label, the vehicles of swap's camera and type most like `keep`."""
        asked = defaultdict(list)
        for keep, swap in sides:
            *kind, colour = self._key(swap)
            if not colour and (keep, tuple(kind)) not in self.alike:
                asked[tuple(kind)].append(keep)
        for key, kept in asked.items():
            pool = self.pools[key]
            if key not in self.pool_colours:
                self.pool_colours[key] = self.draw.colours([images[0] for images in pool])
            ranked = nearest(self.draw.colours(kept), self.pool_colours[key], NEAREST + 1)  # one may be its own
            for keep, places in zip(kept, ranked.tolist()):
                own = self.records[keep].vehicle
                others = [pool[place] for place in places if self.records[pool[place][0]].vehicle != own]
                self.alike[keep, key] = others[:NEAREST]

    def _pool(self, keep: int, swap: int, depth: int) -> Pool:
        key = self._key(swap)
        if depth < SAME_COLOUR or key[-1]:
            return self.pools[key[:depth]]
        self._find_lookalikes([(keep, swap)])
        return self.alike[keep, key[:SAME_TYPE]]

    def _negative(self, turn: _Turn, kind: int) -> tuple[int, int, int] | None:
        """Swaps one image of a positive pair for another vehicle's from the same camera and view."""
        first, second = (self.records[image] for image in turn.pair)
        was_one_camera = first.camera == second.camera
        # The last resort is another camera, so long as "one camera or two" stays as it was.
        for depth in (SAME_COLOUR, SAME_CAMERA, SAME_VIEW) if kind == DIFFICULT else (SAME_CAMERA, SAME_VIEW):
            for keep, swap in turn.sides:
                pool = self._pool(keep, swap, depth)
                for _ in range(TRIES if pool else 0):
                    other = turn.rng.choice(turn.rng.choice(pool))
                    found = min(keep, other), max(keep, other)
                    one_camera = self.records[keep].camera == self.records[other].camera
                    fits = self.records[other].vehicle != first.vehicle and one_camera == was_one_camera
                    if fits and found not in self.seen:
                        self.seen.add(found)
                        images = (keep, other) if keep == turn.pair[0] else (other, keep)
                        return *images, DIFFICULT if depth == SAME_COLOUR else RANDOM
        return None

    def pairs(self, repeat: bool) -> Iterator[tuple[int, int, int]]:
        """Each positive, then its negative. With `repeat`, positives come round again with new negatives."""
        drawn = [0, 0, 0]

        def next_kind() -> int:
            return DIFFICULT if drawn[DIFFICULT] <= drawn[RANDOM] else RANDOM

        for lap in count() if repeat else [0]:
            before = sum(drawn)
            turns = (_Turn.of(pair, f"{self.seed} {lap} {number}") for number, pair in enumerate(self.positives()))
            while ahead := list(islice(turns, TURNS_AHEAD)):
                # The kinds alternate unless a draw fails, so these are nearly all that will be asked for.
                likely_difficult = ahead[::2] if next_kind() == DIFFICULT else ahead[1::2]
                self._find_lookalikes(turn.sides[0] for turn in likely_difficult)
                for turn in ahead:
                    if negative := self._negative(turn, next_kind()):
                        drawn[negative[2]] += 1
                        yield *turn.pair, POSITIVE
                        yield negative
            if sum(drawn) == before:
                return

    def take(self, most: int, repeat: bool) -> np.ndarray:
        """Up to `most` rows of two images and a kind."""
        rows = []
        with progress("draw", most if repeat else min(most, self.most_pairs), "pair") as bar:
            for row in islice(self.pairs(repeat), most):
                rows.append(row)
                bar.update()
            bar.total = len(rows)
        return np.array(rows, np.int32).reshape(-1, 3)


class _Draw:
    """What the splits of one data set share."""

    def __init__(self, records: Sequence[Record], thumbnails: Thumbnails) -> None:
        self.records, self.colours = records, Colours(thumbnails)
        self.types, self.colors = majority(records, "type"), majority(records, "color")
        views = {record.view for record in records}
        self.test_views = views & {"front", "rear"} or views - {""} or views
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
            rows = sampler.take(most, repeat=bool(asked))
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


def given_pairs(
    listed: Sequence[LabelledPair], images: np.ndarray, folds: Sequence[int], records: Sequence[Record]
) -> np.ndarray:
    """A user's pairs as PAIR rows, refused if a vehicle that a fold learns from is in another of its splits too."""
    pairs = np.zeros(len(listed), PAIR)
    pairs["images"], pairs["fold"] = images, folds
    pairs["kind"] = [KINDS.index(pair.kind) for pair in listed]
    pairs["split"] = [SPLITS.index(pair.split) for pair in listed]
    first: dict[tuple[int, str], LabelledPair] = {}
    for pair, both, fold in zip(listed, images.tolist(), folds):
        for vehicle in (records[image].vehicle for image in both):
            other = first.setdefault((fold, vehicle), pair)
            if other.split != pair.split and {other.split, pair.split} != {"easy", "hard"}:
                raise SameviewError(
                    f"Vehicle {vehicle} is in '{other.split}' (line {other.line}) and in '{pair.split}' (line "
                    f"{pair.line}), which would inflate every result. Keep each vehicle in one split."
                )
    return pairs
