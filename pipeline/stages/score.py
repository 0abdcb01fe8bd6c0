"""Report rows that need no training: a model from another data set, or another tool's output."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.cache.folder import Cache
from pipeline.cache.runs import Run
from pipeline.datasets.embeddings import read_embeddings
from pipeline.datasets.pair_lists import read_scores
from pipeline.datasets.records import Dataset
from pipeline.errors import SameviewError, listing, log
from pipeline.execution.devices import devices
from pipeline.execution.runner import Resources
from pipeline.heads.calibration import Calibration
from pipeline.heads.model import Model
from pipeline.heads.vectors import cosine
from pipeline.inference.scoring import Scorer
from pipeline.networks.precision import at_precision
from pipeline.networks.presets import FLOAT32
from pipeline.protocol.pairs import POSITIVE, TRAIN, VAL
from pipeline.reporting.results import Result
from pipeline.stages.encoders import as_head_reads, require_images
from pipeline.stages.leaks import inflation
from pipeline.stages.pairs import image_numbers
from pipeline.stages.results import same_scores, save_result, saved_row, warn_of_replacing
from pipeline.stages.run_pairs import open_pairs, require_both_kinds
from pipeline.storage.files import checksum

COSINE_BATCH = 4096


def _keep(run: Run, result: Result, name: str | None, files: Sequence[Path]) -> Result:
    """Saves it as `HEAD:NAME`. The default name is the file's stem, or more of its path if another file has that."""
    sources = [os.path.abspath(file) for file in files]
    first = Path(sources[0])
    for label in [name] if name else [first.stem, f"{first.parent.name}/{first.name}", ",".join(sources)]:
        named = replace(result, name=f"{result.name}:{label}")
        earlier = saved_row(run, named.name)
        if not earlier or earlier.sources == sources or same_scores(earlier.result, named):
            break
    if run.writable:
        warn_of_replacing(run, named)
        save_result(run, named, sources)
    return named


def _from_images(model: Model, pairs: np.ndarray, cache: Cache, run: Run, resources: Resources) -> np.ndarray:
    """Log-odds from the model's own networks, whose features the cache then keeps beside its own."""
    images, places = np.unique(pairs, return_inverse=True)
    log.info("The model was trained in another precision, so its own features are computed.")
    require_images(cache, run, images)
    scorer = Scorer(model, model.name, resources, cache.root)
    with scorer.images([run.dataset.records[image].path for image in images]) as found:
        return scorer.log_odds(found, found.numbers[places], keep_matches=True)


def score_model(
    cache: Cache, path: Path, name: str | None = None, device: str = "auto", weights: Path | None = None
) -> Result:
    """Scores a model on this cache's pairs, with its calibration and threshold unchanged."""
    model, run = Model.load(path), cache.run()
    if not model.head.encoder and at_precision(model.networks, FLOAT32) != at_precision(run.networks, FLOAT32):
        described = [
            f"{who}: {network}"
            for who, networks in (("model", model.networks), ("cache", run.networks))
            for network in networks.every
        ]
        raise SameviewError(
            f"{path} was trained on other networks' features than this cache holds. Extract and match with the "
            f"model's preset ({model.networks.preset}), weights and settings.{listing(described)}"
        )
    model.head.device = devices(device)[0]
    remark = "was trained on other pairs, and keeps its threshold"
    if inflated := inflation(run, model.learned_from):
        remark += f"; it {inflated}"
    with cache.reading():
        held, resources = open_pairs(cache, run)[run.pairs["split"] != TRAIN], Resources(cache.weights(weights), device)
        if model.head.encoder or model.networks == run.networks:
            log_odds = model.log_odds(as_head_reads(model.head, held, cache, run, resources))
        else:
            log_odds = _from_images(model, held.images, cache, run, resources)
        return _keep(run, Result(model.name, remark, log_odds), name, [path])


def _require_fair(files: Sequence[Path], folds: int, pretrained: bool) -> None:
    """Each fold tests vehicles that the others train on, so a tool that learned here needs a file for each."""
    if len(files) > 1 and (pretrained or folds == 1):
        raise SameviewError("Give --from once. More files are for a tool that was trained for each of several folds.")
    if len(files) != folds and not pretrained:
        raise SameviewError(
            f"These pairs have {folds} folds, and each tests vehicles that the others train on. Train the tool on each "
            f"fold's `train` rows of `sameview pairs DATA`, and give --from {folds} times, in the "
            "order of the folds. If it learned nothing from these vehicles, give one file and --pretrained."
        )
    if len(files) == 1:
        return
    if len(set(map(checksum, files))) < len(files):
        raise SameviewError(
            "Two of the --from files are the same, but each fold needs a tool trained on that fold alone. If it "
            "learned nothing from these vehicles, give one file and --pretrained."
        )
    differ_by_number = len({re.sub(r"\d+", "", str(file)) for file in files}) == 1
    numbers = [list(map(int, re.findall(r"\d+", str(file)))) for file in files]
    if differ_by_number and numbers != sorted(numbers):  # as a shell's * puts fold10 before fold2
        raise SameviewError("The numbers in the --from files' names do not rise. Give them in the order of the folds.")


def embedding_rows(path: Path, dataset: Dataset, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
    """A file's embeddings, and each record's row among them, or -1."""
    paths, embeddings = read_embeddings(path)
    numbers = image_numbers(paths, dataset, cache)
    row_of = {numbers.get(image, -1): row for row, image in enumerate(paths)}
    return embeddings, np.array([row_of.get(number, -1) for number in range(len(dataset.records))])


def _external_scores(path: Path, images: np.ndarray, run: Run, cache: Cache) -> np.ndarray:
    """A score for each of the (n, 2) pairs, from embeddings (.npz) or pair scores (CSV)."""
    records = run.dataset.records
    if path.suffix.lower() == ".npz":
        embeddings, rows = embedding_rows(path, run.dataset, cache)
        lacking = [records[image].path for image in np.unique(images) if rows[image] < 0]
        batches = np.array_split(rows[images], len(images) // COSINE_BATCH + 1)
        scores = np.concatenate([cosine(embeddings[batch]) for batch in batches])
    else:
        listed = read_scores(path)
        numbers = image_numbers([image for pair in listed for image in pair], run.dataset, cache)
        given = {frozenset(numbers.get(image, -1) for image in pair): score for pair, score in listed.items()}
        scores = np.array([given.get(frozenset(pair), np.nan) for pair in images.tolist()])
        lacking = [f"{records[a].path}, {records[b].path}" for a, b in images[np.isnan(scores)]]
    if lacking:
        raise SameviewError(
            f"{path} lacks some validation or test pairs (`sameview pairs` lists them). Add:{listing(lacking)}"
        )
    return scores


def score_external(cache: Cache, files: Sequence[Path], name: str | None = None, pretrained: bool = False) -> Result:
    """Takes a file for each fold, or one from a tool that learned nothing here. Thresholds come from validation."""
    run = cache.run()
    _require_fair(files, run.folds, pretrained)
    held = replace(run, pairs=run.pairs[run.pairs["split"] != TRAIN])
    same, val, folds = held.pairs["kind"] == POSITIVE, held.pairs["split"] == VAL, held.pairs["fold"]
    scores, log_odds = np.zeros(len(same)), np.zeros(len(same))
    validation = [require_both_kinds(held, VAL, fold) for fold in range(run.folds)]

    for number, path in enumerate(files):
        covered = folds % len(files) == number  # a lone file covers every fold
        scores[covered] = _external_scores(path, held.pairs["images"][covered], run, cache)
    if np.median(scores[val & same]) < np.quantile(scores[val & ~same], 0.2):
        where = ", ".join(map(str, files))
        raise SameviewError(
            f"In {where}, positive pairs score lower than negative ones. If these are distances, negate them."
        )
    for fold, chosen in enumerate(validation):
        calibration = Calibration.fit(scores[chosen], same[chosen], log_odds=False)
        log_odds[folds == fold] = calibration(scores[folds == fold])

    remark = "comes from another tool"
    if pretrained:
        remark += ", which is stated to have learned nothing from these vehicles"
    elif len(files) > 1:
        remark += ", with a file for each fold"
    return _keep(run, Result("external", remark, log_odds), name, files)
