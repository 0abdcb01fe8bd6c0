"""train: a head from the cache, one model a fold, and its scores on the pairs that it did not learn from."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.cache.folder import Cache
from pipeline.cache.locks import locked
from pipeline.cache.runs import Run
from pipeline.errors import SameviewError, log
from pipeline.execution.devices import devices
from pipeline.execution.runner import Resources
from pipeline.heads import make_head, row_name
from pipeline.heads.base import Head, Job, Pairs
from pipeline.heads.calibration import Calibration
from pipeline.heads.model import Model
from pipeline.networks.entry import Arrays
from pipeline.protocol.pairs import TRAIN, VAL
from pipeline.reporting.results import Result
from pipeline.stages.encoders import as_head_reads, image_reader
from pipeline.stages.leaks import distinct_keys, inflation
from pipeline.stages.results import SCORES, average_seeds, save_result, saved_row, warn_of_replacing
from pipeline.stages.run_pairs import open_pairs, require_both_kinds
from pipeline.storage.files import checksum, fingerprint, read_arrays, remove, write_arrays

FOLDS_FILE = "folds.npz"


@dataclass(frozen=True)
class Trained:
    result: Result
    model: Path


def _row_name(name: str, head: Head, job: Job) -> str:
    """Every setting that is not the default. The seed comes last, so that a head's seeds share all before it."""
    epochs = f",epochs={job.epochs}" if job.epochs else ""
    seed = f",seed={job.seed}" if job.seed else ""
    return row_name(name, head) + epochs + seed


def _started_from(head: Head) -> list[str]:
    """Checksums of the models that its options name by path. A row's name holds the path alone."""
    texts = (getattr(head.options, option.name) for option in fields(head.options) if option.type is str)
    files = []
    for path in (Path(os.path.expanduser(text)) for text in texts if text):
        files += sorted([*path.glob("*.json"), *path.glob("*.safetensors")]) if os.path.isdir(path) else [path]
    return [checksum(file) for file in files if os.path.isfile(file)]


def _held(run: Run, fold: int) -> np.ndarray:
    return (run.pairs["fold"] == fold) & (run.pairs["split"] != TRAIN)


def _fit(name: str, head: Head, cache: Cache, run: Run, pairs: Pairs, fold: int, job: Job) -> tuple[Model, np.ndarray]:
    """One fold's model, and its log-odds for that fold's pairs outside training."""
    train, val = (pairs[require_both_kinds(run, split, fold)] for split in (TRAIN, VAL))
    title = _row_name(name, head, job) + (f", fold {fold + 1} of {run.folds}" if run.folds > 1 else "")
    log.info(f"Training {title}: {len(train):,} cached pairs, and {len(val):,} to validate.")
    head.fit(train, val, job)
    held = _held(run, fold)
    scored = as_head_reads(head, pairs[held], cache, run, Resources(job.weights, head.device))
    val = scored[run.pairs["split"][held] == VAL]
    calibration = Calibration.fit(val.map(head.score), val.same, head.log_odds)
    learned_from = np.union1d(distinct_keys(run, np.concatenate([train.images, val.images])), head.inherited)
    model = Model(name, head, run.networks, calibration, learned_from)
    return model, model.log_odds(scored)


def _cross_validate(
    name: str, new_head: Callable[[], Head], cache: Cache, run: Run, job: Job, unfinished: Path | None
) -> tuple[Model, np.ndarray, Arrays]:
    """The first fold's model and diagnostics, and each pair's log-odds from its own fold's model.

    Finished folds and checkpoints are kept in `unfinished`, from which a run that was cut short goes on.
    """
    pairs = open_pairs(cache, run)
    first, folds_done, log_odds = None, 0, np.zeros(len(pairs))
    diagnostics: Arrays = {}
    if unfinished and (saved := read_arrays(unfinished / FOLDS_FILE)):
        folds_done, diagnostics = saved
        first, log_odds = Model.load(unfinished / "model.safetensors"), diagnostics.pop("log_odds")
    for fold in range(folds_done, run.folds):
        checkpoint = unfinished / f"checkpoint-{fold}.npz" if unfinished else None
        model, scores = _fit(name, new_head(), cache, run, pairs, fold, replace(job, checkpoint=checkpoint))
        log_odds[_held(run, fold)] = scores
        if fold == 0:
            first, diagnostics = model, model.head.diagnostics
        if unfinished and checkpoint and fold + 1 < run.folds:
            if fold == 0:
                model.save(unfinished / "model.safetensors")
            write_arrays(unfinished / FOLDS_FILE, fold + 1, log_odds=log_odds, **diagnostics)
            remove(checkpoint)
    assert first
    return first, log_odds[run.pairs["split"] != TRAIN], diagnostics


def train(
    cache: Cache,
    name: str,
    options: Mapping[str, Any],
    epochs: int | None = None,
    out: Path | None = None,
    seed: int = 0,
    device: str = "auto",
    weights: Path | None = None,
) -> Trained:
    """Keeps the first fold's model. Each seed and number of epochs has a row and a model of its own."""

    def new_head() -> Head:
        head = make_head(name, options)
        head.device = devices(device)[0]
        return head

    head, run = new_head(), cache.run()
    job = Job(seed, epochs if head.takes_epochs else None, weights=cache.weights(weights))
    if head.reads_images:
        job = replace(job, read_image=image_reader(cache, run))
    row, keep = _row_name(name, head, job), run.writable
    if not (keep or out):
        raise SameviewError(f"The cache {cache.root} is read-only. Give --out FILE for the model.")
    kept, started_from = run.file(row, ".safetensors"), _started_from(head)
    unfinished = run.file(row, f".unfinished-{fingerprint(job.epochs, seed, *started_from)}")

    with cache.reading(), locked(run.file(row, ".lock")) if keep else nullcontext():
        model, log_odds, diagnostics = _cross_validate(name, new_head, cache, run, job, unfinished if keep else None)
        remark = "; ".join(filter(None, [model.head.remark, inflation(run, model.head.inherited)]))
        result = Result(row, remark, log_odds, diagnostics, seed, job.epochs)
        if keep:
            warn_of_replacing(run, result)
            remove(run.file(row, SCORES))  # never one model beside another's scores
            model.save(kept)
            save_result(run, result, started_from=started_from)
            remove(unfinished / FOLDS_FILE)  # first, so that no half-deleted folder is resumed from
            remove(unfinished)
        if out:
            model.save(out)
    return Trained(result, out or kept)


def train_seeds(
    cache: Cache,
    name: str,
    options: Mapping[str, Any],
    seeds: Sequence[int],
    epochs: int | None = None,
    out: Path | None = None,
    device: str = "auto",
    weights: Path | None = None,
) -> list[Result]:
    """Trains the seeds that the cache lacks, and makes all of them one row. `out` gets the first seed's model."""
    head, run = make_head(name, options), cache.run()
    if not run.writable:
        raise SameviewError(f"The cache {cache.root} is read-only, and --seeds keeps each seed in it. Copy it first.")
    job = Job(epochs=epochs if head.takes_epochs else None)
    results, started_from = [], _started_from(head)
    for seed in seeds:
        row = _row_name(name, head, replace(job, seed=seed))
        saved, model = saved_row(run, row), run.file(row, ".safetensors")
        if saved and saved.knows_settings and saved.started_from == started_from and model.exists():
            log.info("Keeping %s, which is trained already.", row)
            result = saved.result
        else:
            result = train(cache, name, options, epochs, None, seed, device, weights).result
        log.info("Model: %s", model)
        average_seeds(run, result.unseeded, [seed])
        results.append(replace(result, averaged=True))
    if out:
        Model.load(run.file(results[0].name, ".safetensors")).save(out)
    return results
