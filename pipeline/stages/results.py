"""The report's rows on disk: each is a file of scores in its run's folder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.cache.runs import Run
from pipeline.errors import SameviewError, listing, log
from pipeline.heads import HEADS
from pipeline.reporting.results import Result
from pipeline.storage.files import read_arrays, write_arrays

SCORES = ".scores.npz"
SEEDS = ".seeds.npz"  # which of a head's seeds share a row


@dataclass(frozen=True)
class Saved:
    result: Result
    sources: list[str]  # the files that `score` or `external` took it from
    knows_settings: bool  # a file without `seed` may be of any seed and epochs
    started_from: list[str]  # checksums of the files that its training started from


def _read(path: Path) -> Saved | None:
    if not (found := read_arrays(path)):
        return None
    about, diagnostics = found
    log_odds = diagnostics.pop("log_odds")
    result = Result(about["name"], about["remark"], log_odds, diagnostics, about.get("seed", 0), about.get("epochs"))
    return Saved(result, about.get("sources", []), "seed" in about, about.get("started_from", []))


def saved_row(run: Run, name: str) -> Saved | None:
    return _read(run.file(name, SCORES))


def same_scores(a: Result, b: Result) -> bool:
    return np.allclose(a.log_odds, b.log_odds, atol=1e-3)


def warn_of_replacing(run: Run, result: Result) -> None:
    if (earlier := saved_row(run, result.name)) and not same_scores(earlier.result, result):
        log.warning("This replaces the row %s, whose scores were different.", result.name)


def save_result(run: Run, result: Result, sources: Sequence[str] = (), started_from: Sequence[str] = ()) -> None:
    about = {
        "name": result.name,
        "remark": result.remark,
        "seed": result.seed,
        "epochs": result.epochs,
        "sources": sources,
        "started_from": started_from,
    }
    write_arrays(run.file(result.name, SCORES), about, log_odds=result.log_odds, **result.diagnostics)


def averaged_seeds(run: Run, unseeded: str) -> set[int]:
    found = read_arrays(run.file(unseeded, SEEDS))
    return set(found[0]) if found else set()


def average_seeds(run: Run, unseeded: str, seeds: Iterable[int]) -> None:
    """Adds them to the seeds that the report shows as one row."""
    write_arrays(run.file(unseeded, SEEDS), sorted(averaged_seeds(run, unseeded).union(seeds)))


def named(results: Sequence[Result], name: str) -> Result:
    """In any letter case, where that leaves no doubt."""
    exact = [result for result in results if result.name == name]
    if len(found := exact or [result for result in results if result.name.lower() == name.lower()]) != 1:
        names = listing([result.name for result in results], 50)
        raise SameviewError(f"The report has no row {name!r}. Train it, or name one of:{names}")
    return found[0]


def saved_results(run: Run) -> list[Result]:
    """In the order of HEADS, with the rows of one head's seeds side by side."""
    results = []
    for path in run.folder.glob(f"[!.]*{SCORES}"):
        if not (saved := _read(path)):
            raise SameviewError(f"{path} is damaged. Train that head again, or delete the file.")
        if run.folds > 1 and saved.result.name.startswith("external:") and not saved.sources:
            saved.result.remark += ", in one file for every fold, so it is inflated if it learned from these vehicles"
        saved.result.averaged = saved.result.seed in averaged_seeds(run, saved.result.unseeded)
        results.append(saved.result)
    if not results:
        raise SameviewError("No head has been trained on the current pairs. Run `sameview train --head NAME` first.")
    places = {name: place for place, name in enumerate(HEADS)}

    def order(result: Result) -> tuple[int, str, int]:
        head = result.name.split(",")[0]
        return places.get(head, len(places)), result.unseeded, result.seed

    return sorted(results, key=order)
