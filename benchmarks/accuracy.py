"""On real crops from two cameras: unseen types, degraded images, and search."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import degradations
from benchmarks.agreement import as_stock
from benchmarks.stages import write_manifest
from benchmarks.stock import Stock
from benchmarks.timing import machine, show, timed
from pipeline import Verifier
from pipeline.cache.folder import Cache
from pipeline.datasets.images import decode
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Record
from pipeline.execution.runner import Resources
from pipeline.heads.model import Model
from pipeline.inference import image_set
from pipeline.protocol.pairs import EASY, HARD, POSITIVE, TRAIN
from pipeline.protocol.splits import Protocol
from pipeline.reporting.metrics import calibration_error
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.train import train
from pipeline.storage.files import fingerprint

HEADS = ("ratio", "drnet-lg32", "drnet", "fusion")
SEARCHED = 190
REMOVALS = 5


def _outcome(log_odds: np.ndarray, same: np.ndarray) -> str:
    wrong = int(((log_odds > 0) != same).sum())
    auc, error = roc_auc_score(same, log_odds), calibration_error(log_odds, same)
    return f"{100 - 100 * wrong / len(same):.1f} ({wrong}; {100 * auc:.1f}; {100 * error:.1f})"


def _unseen(cache: Cache, resources: Resources, records: list[Record]) -> Iterator[list[object]]:
    commonest, *others = (kind for kind, _ in Counter(record.type for record in records).most_common())
    for types in ((commonest,), tuple(others)):
        held = (pairs := match(cache, resources, MatchOptions(Protocol(easy_types=types))))[pairs["split"] != TRAIN]
        hard = held["split"] == HARD
        results = (train(cache, head, {}).result.log_odds[hard] for head in HEADS)
        outcomes = (_outcome(log_odds, held["kind"][hard] == POSITIVE) for log_odds in results)
        yield [f"Other types, after training on {', '.join(types)}", hard.sum(), *outcomes]


def _degraded(cache: Cache, resources: Resources, folder: Path) -> Iterator[list[object]]:
    """The first of two folds: half of the vehicles are tested, and the kept models never saw them."""
    pairs = match(cache, resources, MatchOptions(Protocol(folds=2)))
    pairs, records = pairs[(pairs["split"] == EASY) & (pairs["fold"] == 0)], cache.extracted()[0].records
    clean, degraded, rng = [[records[i].path for i in pair] for pair in pairs["images"]], [], np.random.default_rng(0)
    for number, (a, b) in enumerate(clean):
        degradations.mild(decode(b), number, rng).save(path := folder / f"{number}.png")
        degraded.append([a, str(path)])
    verifiers = [
        Verifier.load(train(cache, head, {}).model, weights=resources.weights, cache=cache.root) for head in HEADS
    ]
    for title, listed in (("Seen types, half of the vehicles", clean), ("The same, one image degraded", degraded)):
        outcomes = []
        for verifier in verifiers:
            p = np.array([verdict.probability for verdict in verifier.verify_pairs(listed) if verdict])  # type: ignore[arg-type]
            outcomes.append(_outcome(np.log(p) - np.log1p(-p), pairs["kind"] == POSITIVE))
        yield [title, len(pairs), *outcomes]


def _search(cache: Cache, resources: Resources, records: list[Record], preset: str) -> list[object]:
    """Trains on the vehicles that are not searched for."""
    vehicles = sorted({record.vehicle for record in records}, key=fingerprint)
    searched = vehicles[: min(SEARCHED, len(vehicles) * 2 // 3)]
    others = write_manifest(cache.root / "others.csv", [r for r in records if r.vehicle not in searched])
    extract(others, cache, resources, preset)
    match(cache, resources, MatchOptions(Protocol()))
    model = train(cache, "fusion", {}).model
    verifier, vehicle = (
        Verifier.load(model, weights=resources.weights, cache=cache.root),
        {r.path: r.vehicle for r in records},
    )
    cameras = [camera for camera, _ in sorted(Counter(record.camera for record in records).most_common(2))]
    queries, gallery = ([r.path for r in records if r.camera == c and r.vehicle in searched] for c in cameras)

    found: list = []
    seconds = timed(lambda: found.extend(verifier.search(queries, gallery)))
    first = np.mean([vehicle[m.query] == vehicle[m.image] for m in found if m.rank == 1])
    stock = ""
    if preset == "aliked" and resources.weights:
        features = image_set.in_memory(Model.load(model).networks, [*queries[:20], *gallery[:20]], resources).features
        matcher, points = Stock(preset, resources.weights), [as_stock(features, image) for image in range(40)]
        matcher.match(points[:2])
        each = np.median([timed(lambda a=a, b=b: matcher.match([a, b])) for a in points[:10] for b in points[20:]])  # type: ignore[misc]
        stock = f"{each * len(queries) * len(gallery):,.0f} ({each * len(queries) * len(gallery) / seconds:.0f}x)"

    counts = np.zeros(3)
    for seed in range(REMOVALS):
        rng = np.random.default_rng(seed)
        kept = [set(rng.permutation(searched)[len(searched) // 3 :]) for _ in cameras]
        sides = ([path for path in side if vehicle[path] in own] for side, own in zip((queries, gallery), kept))
        right = [vehicle[str(m.query)] == vehicle[str(m.image)] for m in verifier.search(*sides, one_to_one=True)]
        counts += sum(right), len(right), len(kept[0] & kept[1])
    shares = (f"{100 * share:.1f}" for share in (first, *(counts[0] / counts[1:])))
    return [preset, f"{len(queries)} by {len(gallery)}", *shares, f"{seconds:.1f}", stock]


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    records, resources, cache, searches = read_dataset(data).records, Resources(weights), Cache(folder / "cache"), []
    for preset in ("aliked", "dense"):
        extract(data, cache, resources, preset)
        rows = (
            row for part in (_unseen(cache, resources, records), _degraded(cache, resources, folder)) for row in part
        )
        show(f"Accuracy in % (mistakes; AUC; ECE), with {preset}", ["Test", "Pairs", *HEADS], rows)
        searches.append(_search(cache, resources, records, preset))
    header = [
        "Preset",
        "Size",
        "Right one first",
        "One-to-one precision",
        "Its recall",
        "Time, s",
        "Stock on every pair, s",
    ]
    show(f"Search with fusion, in %, on {machine()}", header, searches)
