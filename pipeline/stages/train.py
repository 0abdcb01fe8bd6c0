"""train: a head from the cache alone, one model a fold, and its scores on the pairs that it did not learn from."""

import os
import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.cache.folder import Cache, Run, locked
from pipeline.errors import SameviewError, log
from pipeline.execution.devices import devices
from pipeline.heads import make_head, row_name
from pipeline.heads.base import Head, Job, Pairs
from pipeline.heads.calibration import Calibration
from pipeline.heads.model import Model
from pipeline.protocol.pairs import POSITIVE, TRAIN, VAL
from pipeline.protocol.splits import SPLITS
from pipeline.reporting.results import Result
from pipeline.storage.files import fingerprint, read_arrays, remove, write_arrays
from pipeline.storage.store import image_keys


def open_pairs(cache: Cache, run: Run) -> Pairs:
    """Every pair of the run, in its order."""
    assert run.networks.matcher
    stored = cache.stored(run.networks, [record.digest for record in run.dataset.records])
    images = run.pairs["images"]
    records = cache.store(run.networks.matcher).rows(stored.pair_keys(images))
    labels = {name: run.numbers(name) for name in ("vehicle", "camera", "view")}
    return Pairs(images, np.arange(len(images)), stored.features, records.read, run.pairs["kind"] == POSITIVE, labels)


def short_keys(run: Run, images: np.ndarray) -> np.ndarray:
    return image_keys(run.dataset.records[i].digest for i in np.unique(images)).view("<u8")[:, 0]


def require_both_kinds(run: Run, split: int, fold: int) -> np.ndarray:
    """A split's pairs, as a mask."""
    chosen = (run.pairs["split"] == split) & (run.pairs["fold"] == fold)
    if len(np.unique(run.pairs["kind"][chosen] == POSITIVE)) < 2:
        raise SameviewError(f"The '{SPLITS[split]}' split needs both positive and negative pairs. Add some to --pairs.")
    return chosen


def file_stem(row: str) -> str:
    plain = re.sub(r"[^a-z0-9,=.-]", "_", row)[:100]
    return plain if plain == row else f"{plain}-{fingerprint(row)}"


def save_result(run: Run, result: Result) -> None:
    path = run.folder / f"{file_stem(result.name)}.scores.npz"
    write_arrays(path, {"name": result.name, "remark": result.remark}, log_odds=result.log_odds, **result.diagnostics)


@dataclass
class Trained:
    result: Result
    model: Path


def _fit(name: str, head: Head, run: Run, pairs: Pairs, fold: int, job: Job) -> Model:
    train, val = (pairs[require_both_kinds(run, split, fold)] for split in (TRAIN, VAL))
    place = f", fold {fold + 1} of {run.folds}" if run.folds > 1 else ""
    log.info(f"Training {row_name(name, head)}{place}: {len(train):,} cached pairs, and {len(val):,} to validate.")
    head.fit(train, val, job)
    calibration = Calibration.fit(val.map(head.score), val.same, head.log_odds)
    return Model(name, head, run.networks, calibration, short_keys(run, np.r_[train.images, val.images]))


def train(
    cache: Cache,
    name: str,
    options: Mapping[str, Any],
    epochs: int | None = None,
    out: Path | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Trained:
    """Keeps the first fold's model. A run that was cut short goes on from its last fold or checkpoint."""
    row, run = row_name(name, make_head(name, options)), cache.run()
    pairs, device = open_pairs(cache, run), devices(device)[0]
    keep = os.access(run.folder, os.W_OK)
    if not (keep or out):
        raise SameviewError(f"The cache {cache.root} is read-only. Give --out FILE for the model.")
    stem = file_stem(row)
    kept, unfinished = (
        run.folder / f"{stem}.safetensors",
        run.folder / f"{stem}.unfinished-{fingerprint(epochs, seed)}",
    )

    with locked(run.folder / f"{stem}.lock") if keep else nullcontext():
        done = read_arrays(unfinished / "folds.npz") if keep else None
        first = Model.load(unfinished / "model.safetensors") if done else None
        diagnostics = done[1] if done else {}
        log_odds = diagnostics.pop("log_odds", np.zeros(len(pairs)))
        for fold in range(done[0] if done else 0, run.folds):
            head = make_head(name, options)
            head.device = device
            job = Job(seed, epochs, unfinished / f"checkpoint-{fold}.npz" if keep else None)
            model = _fit(name, head, run, pairs, fold, job)
            held = (run.pairs["fold"] == fold) & (run.pairs["split"] != TRAIN)
            log_odds[held] = model.log_odds(pairs[held])
            if fold == 0:
                first, diagnostics = model, head.diagnostics
            if job.checkpoint and fold + 1 < run.folds:
                if fold == 0:
                    model.save(unfinished / "model.safetensors")
                write_arrays(unfinished / "folds.npz", fold + 1, log_odds=log_odds, **diagnostics)
                remove(job.checkpoint)
        assert first
        result = Result(row, first.head.remark, log_odds[run.pairs["split"] != TRAIN], diagnostics)
        if keep:
            remove(run.folder / f"{stem}.scores.npz")  # never one model beside another's scores
            first.save(kept)
            save_result(run, result)
            remove(unfinished / "folds.npz")
            remove(unfinished)
        if out:
            first.save(out)
    return Trained(result, out or kept)
