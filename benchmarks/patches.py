"""The built-in model's head beside fusion, on the held-out vehicles: clean, harsh, loose, other types, and search.

The shipped model learned from those vehicles too, so this trains the same head without them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import degradations
from benchmarks.held_out import held_out, write_split
from benchmarks.timing import show
from pipeline import Verifier
from pipeline.cache.folder import Cache
from pipeline.datasets.images import decode
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Record
from pipeline.execution.runner import Resources
from pipeline.networks.presets import FLOAT32
from pipeline.protocol.pairs import EASY, HARD, POSITIVE, TRAIN
from pipeline.protocol.splits import Protocol
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.train import train

HEADS = ("fusion", "patches")
GALLERY = 190
BACKGROUNDS = 4

Pair = tuple[str, str]


def _saved(image: Image.Image, path: Path) -> str:
    image.save(path)
    return str(path)


def _harsh(pairs: Sequence[Pair], folder: Path) -> list[Pair]:
    rng = np.random.default_rng(0)
    return [
        (a, _saved(degradations.harsh(decode(b), rng), folder / f"harsh-{n}.png")) for n, (a, b) in enumerate(pairs)
    ]


def _loose(pairs: Sequence[Pair], scenes: Sequence[Image.Image], folder: Path) -> list[Pair]:
    rng = np.random.default_rng(0)

    def framed(number: int, side: int) -> str:
        image = degradations.loose(decode(pairs[number][side]), scenes[number % len(scenes)], rng)
        return _saved(image, folder / f"loose-{number}-{side}.png")

    return [(framed(number, 0), framed(number, 1)) for number in range(len(pairs))]


def _accepted(verifier: Verifier, pairs: Sequence[Pair]) -> np.ndarray:
    return np.array([bool(verdict and verdict.same) for verdict in verifier.verify_pairs(pairs)])


def _right_one_first(verifier: Verifier, records: Sequence[Record], tested: set[str]) -> float:
    """The tested vehicles' crops from one camera, among the other's. Other vehicles fill the gallery up."""
    first, second = sorted({record.camera for record in records})[:2]
    queries = [record.path for record in records if record.camera == first and record.vehicle in tested]
    offered = sorted(
        (r for r in records if r.camera == second), key=lambda r: (r.vehicle not in tested, r.vehicle[::-1])
    )
    vehicle: dict[object, str] = {record.path: record.vehicle for record in records}
    found = verifier.search(queries, [record.path for record in offered[:GALLERY]], top=1)
    return float(np.mean([vehicle[best.query] == vehicle[best.image] for best in found]))


def seen_types(verifiers: Sequence[Verifier], cache: Cache, folder: Path) -> Iterator[tuple[str, int, list[float]]]:
    """Each test's name, its size, and a share for each verifier, on the test pairs of the cache's run."""
    run = cache.run()
    records, tests = run.dataset.records, run.pairs[run.pairs["split"] == EASY]
    clean, same = [(records[a].path, records[b].path) for a, b in tests["images"]], tests["kind"] == POSITIVE
    tested = {records[image].vehicle for image in tests["images"].ravel()}
    for title, pairs in (("Accuracy", clean), ("Accuracy, one crop harsh", _harsh(clean, folder))):
        yield title, len(pairs), [np.mean(_accepted(verifier, pairs) == same) for verifier in verifiers]

    others = [decode(record.path) for record in records if record.vehicle not in tested]
    widest = sorted(others, key=lambda image: -image.width)[:BACKGROUNDS]
    loose = _loose(clean, [degradations.scene(image) for image in widest], folder)
    accepted = [_accepted(verifier, loose) for verifier in verifiers]
    yield "Loose crops, false accepts", (~same).sum(), [answers[~same].mean() for answers in accepted]
    yield "Loose crops, true accepts", same.sum(), [answers[same].mean() for answers in accepted]
    shares = [_right_one_first(verifier, records, tested) for verifier in verifiers]
    yield f"Right one first among {min(GALLERY, len(records) // 2)}", len(tested), shares


def other_types(
    records: Sequence[Record], cache: Cache, resources: Resources
) -> Iterator[tuple[str, int, list[float]]]:
    """Trains on the commonest type and tests on the held-out vehicles of the rest, and then the reverse."""
    commonest, *rest = (kind for kind, _ in Counter(record.type for record in records).most_common())
    tested = held_out(records)
    for types in ([commonest], rest):
        kept = [record for record in records if record.type in types or record.vehicle in tested]
        extract(write_split(cache.root / "types.csv", kept, types), cache, resources)
        pairs = match(cache, resources, MatchOptions(Protocol(easy_types=tuple(types))))
        held = pairs[pairs["split"] != TRAIN]
        hard, same = held["split"] == HARD, held["kind"] == POSITIVE
        right = [(train(cache, head, {}).result.log_odds > 0) == same for head in HEADS]
        yield f"Other types, trained on {', '.join(types)}", hard.sum(), [each[hard].mean() for each in right]


def _tests(data: Path, folder: Path, weights: Path | None) -> Iterator[tuple[str, int, list[float]]]:
    records, resources, cache = read_dataset(data).records, Resources(weights), Cache(folder / "cache")
    extract(write_split(folder / "split.csv", records), cache, resources, "aliked", precision=FLOAT32)
    match(cache, resources, MatchOptions(Protocol()))
    models = [train(cache, head, {}, out=folder / f"{head}.safetensors").model for head in HEADS]
    yield from seen_types([Verifier.load(model, weights=weights, cache=cache.root) for model in models], cache, folder)
    yield from other_types(records, cache, resources)


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    rows = ([title, size, *(f"{100 * x:.1f}" for x in shares)] for title, size, shares in _tests(data, folder, weights))
    show("On held-out vehicles, in %. Harsh and loose crops are simulated", ["Test", "Size", *HEADS], rows)
