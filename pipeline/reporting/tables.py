"""The report's rows and notes, and the text formats that they are printed in."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean, stdev
from typing import Any

import numpy as np

from pipeline.datasets.records import SYNTHETIC_NOTE
from pipeline.networks.presets import INT8
from pipeline.protocol.splits import SPLITS
from pipeline.reporting import grids, metrics
from pipeline.reporting.csv_text import csv_text
from pipeline.reporting.results import Evaluation, Result

Row = dict[str, Any]

# Easy and hard accuracy in tables 1 to 3 of DRnet's paper.
PAPER = {
    "VeRi-776": {
        "ratio": (58.52, 65.64),
        "bot": (86.28, 76.1),
        "bot-full": (86.28, 76.1),
        "dcc": (84.5, 65.92),
        "transreid": (90.18, 73.8),
        "drnet": (89.75, 79.01),
        "drnet-lg32": (83.5, 75.35),
    },
    "VERI-Wild": {
        "ratio": (66.19, 73.05),
        "bot": (91.13, 85.32),
        "bot-full": (91.13, 85.32),
        "dcc": (87.14, 71.68),
        "transreid": (91.53, 87.44),
        "drnet": (96.61, 88.32),
        "drnet-lg32": (93.22, 92.03),
        "drnet-sp-lg32": (88.73, 84.29),
        "drnet-sp32": (63.6, 58.02),
    },
}
TITLES = {
    "accuracy_positive": "positive",
    "accuracy_difficult": "difficult",
    "accuracy_random": "random",
    "auc": "AUC",
    "eer": "EER",
    "tar_at_1pct_far": "TAR@1%",
    "calibration_error": "ECE",
    "paper_accuracy": "the paper's",
}
TEXT_COLUMNS = 3  # the first few, which are set to the left


def _paper_accuracy(layout: str, head: str, split: str) -> float | None:
    percentages = dict(zip(("easy", "hard"), PAPER.get(layout, {}).get(head, ())))
    return round(percentages[split] / 100, 4) if split in percentages else None


def _mean_figures(seeds: Sequence[Result], chosen: np.ndarray, kinds: np.ndarray) -> Row:
    """A figure that the pairs do not support is None for every seed alike."""
    each: list[Row] = [metrics.figures(result.log_odds[chosen], kinds[chosen]) for result in seeds]
    return {key: None if first is None else fmean(own[key] for own in each) for key, first in each[0].items()}


def _split_rows(evaluation: Evaluation, split: int) -> list[Row]:
    dataset, views_filtered = evaluation.dataset, evaluation.views_filtered
    chosen = evaluation.pairs["split"] == split
    correct = [evaluation.correct(seeds, chosen) for seeds in evaluation.rows]
    limits = metrics.intervals(np.array([own.mean(0) for own in correct]), evaluation.vehicles[chosen]).tolist()
    return [
        {
            "head": seeds[0].name,
            "split": SPLITS[split],
            "preset": evaluation.preset,
            "pairs": int(chosen.sum()),
            "accuracy": float(outcomes.mean()),
            "accuracy_low": low,
            "accuracy_high": high,
            **_mean_figures(seeds, chosen, evaluation.pairs["kind"]),
            "paper_accuracy": _paper_accuracy(dataset.layout, seeds[0].name, SPLITS[split]),
            "folds": evaluation.folds,
            "synthetic": dataset.is_synthetic,
            "views_filtered": views_filtered,
            "images_left_out": len(dataset.left_out),
            "remark": seeds[0].remark,
            "seeds": len(seeds),
            "accuracy_std": stdev(outcomes.mean(1).tolist()) if len(seeds) > 1 else None,
            "precision": evaluation.precision,
        }
        for seeds, outcomes, (low, high) in zip(evaluation.rows, correct, limits)
    ]


def rows(evaluation: Evaluation) -> list[Row]:
    """One for each head and split, with a head's rows together."""
    by_split = [_split_rows(evaluation, split) for split in np.unique(evaluation.pairs["split"])]
    return [row for of_one_head in zip(*by_split) for row in of_one_head]


def notes(table: Sequence[Row]) -> list[str]:
    first = table[0]
    lines = []
    if first["synthetic"]:
        lines.append(SYNTHETIC_NOTE)
    lines.append("Figures are percentages, and blank where too few pairs support them. Thresholds come from val.")
    if first["folds"] > 1:
        lines.append(f"Cross-validated by vehicle, in {first['folds']} folds.")
    if first["precision"] == INT8:
        lines.append("The preset's networks ran with --precision int8.")
    if not first["views_filtered"]:
        lines.append(
            "There are no view labels, so views were not filtered: a pair may mix front and rear, unlike those behind "
            "the same-view figures of DRnet's paper."
        )
    if first["images_left_out"]:
        lines.append(f"Images left out: {first['images_left_out']:,}; extract names them.")
    if _quotes_paper(table):
        lines.append("The last column is quoted from DRnet's paper: other pairs, SuperPoint, and a fine-tuned BoT.")
    if means := dict.fromkeys(f"{row['head']} ({row['seeds']})" for row in table if row["seeds"] > 1):
        lines.append(f"Means over seeds, ± their standard deviation: {'; '.join(means)}.")
    remarks = dict.fromkeys(f"{row['head']} {row['remark']}." for row in table if row["remark"])
    return [*lines, *remarks]


def _quotes_paper(table: Sequence[Row]) -> bool:
    return any(row["paper_accuracy"] for row in table)


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def accuracy_text(row: Row) -> str:
    return percent(row["accuracy"]) + (f" ± {percent(row['accuracy_std'])}" if row["seeds"] > 1 else "")


def grid(table: Sequence[Row]) -> grids.Grid:
    shown = [key for key in TITLES if key != "paper_accuracy" or _quotes_paper(table)]
    header = ["head", "split", "preset", "pairs", "accuracy", "95% interval", *(TITLES[key] for key in shown)]
    body = [
        [
            *(row[key] for key in ("head", "split", "preset")),
            str(row["pairs"]),
            accuracy_text(row),
            f"{percent(row['accuracy_low'])} to {percent(row['accuracy_high'])}",
            *(percent(row[key]) for key in shown),
        ]
        for row in table
    ]
    return grids.Grid(header, body, TEXT_COLUMNS)


def _laid_out(form: str, table: Sequence[Row]) -> str:
    return grids.WRITERS[form]([grid(table)], notes(table))


RECORD_FORMATS: dict[str, Callable[[Sequence[Row]], str]] = {
    "csv": lambda table: csv_text(list(table[0]), (row.values() for row in table)),
    "json": lambda table: json.dumps(table, indent=1) + "\n",
}
FORMATS = RECORD_FORMATS | {form: partial(_laid_out, form) for form in grids.WRITERS}
