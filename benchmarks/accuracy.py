"""On real crops from two cameras: the heads that read matches, on unseen types and degraded images."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from benchmarks import degradations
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
from pipeline.reporting.metrics import calibration_error
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.train import train

HEADS = ("ratio", "drnet-lg32", "drnet", "fusion")


def _figures(log_odds: np.ndarray, same: np.ndarray) -> list[str]:
    shares = np.mean((log_odds > 0) == same), roc_auc_score(same, log_odds), calibration_error(log_odds, same)
    return [f"{100 * share:.1f}" for share in shares]


def _unseen(cache: Cache, resources: Resources, records: list[Record]) -> Iterator[list[object]]:
    commonest, *others = (kind for kind, _ in Counter(record.type for record in records).most_common())
    for types in ((commonest,), tuple(others)):
        pairs = match(cache, resources, MatchOptions(Protocol(easy_types=types)))
        held = pairs[pairs["split"] != TRAIN]
        hard, same = held["split"] == HARD, held["kind"] == POSITIVE
        for head in HEADS:
            figures = _figures(train(cache, head, {}).result.log_odds[hard], same[hard])
            yield [f"Other types, after training on {', '.join(types)}", hard.sum(), head, *figures]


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
        for head, verifier in zip(HEADS, verifiers):
            verdicts = verifier.verify_pairs((a, b) for a, b in listed)
            log_odds = logit([verdict.probability for verdict in verdicts if verdict])
            yield [title, len(pairs), head, *_figures(log_odds, pairs["kind"] == POSITIVE)]


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    records, resources, cache = read_dataset(data).records, Resources(weights), Cache(folder / "cache")
    for preset in ("aliked", "dense"):
        extract(data, cache, resources, preset, precision=FLOAT32)
        rows = chain(_unseen(cache, resources, records), _degraded(cache, resources, folder))
        show(f"In %, with {preset}", ["Test", "Pairs", "Head", "Accuracy", "AUC", "ECE"], rows)
