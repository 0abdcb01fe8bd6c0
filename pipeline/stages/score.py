"""Report rows that need no training: a model from another data set, or another tool's output."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.cache.folder import Cache, Run
from pipeline.datasets.embeddings import read_embeddings
from pipeline.datasets.manifest import read_scores
from pipeline.errors import SameviewError, listing
from pipeline.execution.devices import devices
from pipeline.heads.calibration import Calibration
from pipeline.heads.model import Model
from pipeline.heads.vectors import cosine
from pipeline.protocol.pairs import POSITIVE, TRAIN, VAL
from pipeline.reporting.results import Result
from pipeline.stages.pairs import image_numbers
from pipeline.stages.train import open_pairs, require_both_kinds, save_result, short_keys


def _keep(run: Run, result: Result) -> Result:
    if os.access(run.folder, os.W_OK):
        save_result(run, result)
    return result


def score_model(cache: Cache, path: Path, name: str | None = None, device: str = "auto") -> Result:
    """Scores a model on this cache's pairs, with its calibration and threshold unchanged."""
    model, run = Model.load(path), cache.run()
    if model.networks != run.networks:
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
    pairs = open_pairs(cache, run)[run.pairs["split"] != TRAIN]
    tested = short_keys(run, run.pairs["images"][run.pairs["split"] > VAL])
    seen = int(np.isin(tested, model.learned_from).sum())
    remark = "was trained on other pairs, and keeps its threshold"
    remark += (
        f"; it learned from {seen:,} of these {len(tested):,} test images, so its figures are inflated" if seen else ""
    )
    return _keep(run, Result(f"{model.name}:{name or path.stem}", remark, model.log_odds(pairs)))


def score_external(cache: Cache, path: Path, name: str | None = None) -> Result:
    """Takes embeddings (.npz) or pair scores (CSV), and finds their threshold on our validation pairs."""
    run = cache.run()
    held = replace(run, pairs=run.pairs[run.pairs["split"] != TRAIN])
    images, records = held.pairs["images"], run.dataset.records
    if path.suffix.lower() == ".npz":
        paths, embeddings = read_embeddings(path)
        numbers = image_numbers(paths, run.dataset, cache)
        row = {numbers.get(image, -1): i for i, image in enumerate(paths)}
        lacking = [records[image].path for image in np.unique(images) if image not in row]
        rows = np.vectorize(row.get)(images, 0)
        scores = np.concatenate([cosine(embeddings[part]) for part in np.array_split(rows, len(rows) // 4096 + 1)])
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

    same, log_odds = held.pairs["kind"] == POSITIVE, np.zeros(len(scores))
    for fold in range(run.folds):
        val, own = require_both_kinds(held, VAL, fold), held.pairs["fold"] == fold
        log_odds[own] = Calibration.fit(scores[val], same[val], log_odds=False)(scores[own])
    val = held.pairs["split"] == VAL
    if np.median(scores[val & same]) < np.quantile(scores[val & ~same], 0.2):
        raise SameviewError(
            f"In {path}, positive pairs score lower than negative ones. If these are distances, negate them."
        )
    return _keep(run, Result(f"external:{name or path.stem}", "comes from another tool", log_odds))
