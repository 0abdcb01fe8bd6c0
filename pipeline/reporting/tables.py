"""The report's rows and notes, and the text formats that they are printed in."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pipeline.protocol.splits import SPLITS
from pipeline.reporting import metrics
from pipeline.reporting.results import Evaluation

Row = dict[str, Any]

# Easy and hard accuracy in tables 1 to 3 of DRnet's paper.
PAPER = {
    "VeRi-776": {
        "ratio": (58.52, 65.64),
        "bot": (86.28, 76.1),
        "drnet": (89.75, 79.01),
        "drnet-lg32": (83.5, 75.35),
    },
    "VERI-Wild": {
        "ratio": (66.19, 73.05),
        "bot": (91.13, 85.32),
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
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MARKDOWN_ESCAPES = str.maketrans({sign: "\\" + sign for sign in r"\`*_[]<>|&~$#"})
LATEX_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
LATEX_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"} | {sign: rf"\text{word}{{}}" for sign, word in LATEX_WORDS.items()}
)


def _paper_accuracy(layout: str, head: str, split: str) -> float | None:
    percentages = dict(zip(("easy", "hard"), PAPER.get(layout, {}).get(head, ())))
    return round(percentages[split] / 100, 4) if split in percentages else None


def _split_rows(evaluation: Evaluation, split: int) -> list[Row]:
    """One for each result."""
    dataset, results, views_filtered = evaluation.dataset, evaluation.results, evaluation.views_filtered
    chosen = evaluation.pairs["split"] == split
    correct = np.array([(result.log_odds[chosen] > 0) == evaluation.same[chosen] for result in results])
    limits = metrics.intervals(correct, evaluation.vehicles[chosen]).tolist()
    return [
        {
            "head": result.name,
            "split": SPLITS[split],
            "preset": evaluation.preset,
            "pairs": len(outcomes),
            "accuracy": float(outcomes.mean()),
            "accuracy_low": low,
            "accuracy_high": high,
            **metrics.figures(result.log_odds[chosen], evaluation.pairs["kind"][chosen]),
            "paper_accuracy": _paper_accuracy(dataset.layout, result.name, SPLITS[split]),
            "folds": evaluation.folds,
            "synthetic": dataset.layout == "synthetic",
            "views_filtered": views_filtered,
            "images_left_out": len(dataset.left_out),
            "remark": result.remark,
        }
        for result, outcomes, (low, high) in zip(results, correct, limits)
    ]


def rows(evaluation: Evaluation) -> list[Row]:
    """One for each result and split, with a result's rows together."""
    by_split = [_split_rows(evaluation, split) for split in np.unique(evaluation.pairs["split"])]
    return [row for of_one_result in zip(*by_split) for row in of_one_result]


def _one_line(text: str) -> str:
    """A line break or another control character in a name would break a table's row."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def notes(table: Sequence[Row]) -> list[str]:
    first = table[0]
    lines = []
    if first["synthetic"]:
        lines.append("SYNTHETIC data: this shows that the pipeline runs, and says nothing of real accuracy.")
    lines.append("Figures are percentages, and blank where too few pairs support them. Thresholds come from val.")
    if first["folds"] > 1:
        lines.append(f"Cross-validated by vehicle, in {first['folds']} folds.")
    if not first["views_filtered"]:
        lines.append(
            "There are no view labels, so views were not filtered: a pair may mix front and rear, unlike those behind "
            "the same-view figures of DRnet's paper."
        )
    if first["images_left_out"]:
        lines.append(f"Images left out: {first['images_left_out']:,}; extract names them.")
    if _quotes_paper(table):
        lines.append("The last column is quoted from DRnet's paper: other pairs, SuperPoint, and a fine-tuned BoT.")
    remarks = dict.fromkeys(_one_line(f"{row['head']} {row['remark']}.") for row in table if row["remark"])
    return [*lines, *remarks]


def _quotes_paper(table: Sequence[Row]) -> bool:
    return any(row["paper_accuracy"] for row in table)


def _percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def cells(table: Sequence[Row]) -> list[list[str]]:
    """The header, then each row, as text."""
    shown = [key for key in TITLES if key != "paper_accuracy" or _quotes_paper(table)]
    header = ["head", "split", "preset", "pairs", "accuracy", "95% interval", *(TITLES[key] for key in shown)]
    body = [
        [
            *(_one_line(row[key]) for key in ("head", "split", "preset")),
            str(row["pairs"]),
            _percent(row["accuracy"]),
            f"{_percent(row['accuracy_low'])} to {_percent(row['accuracy_high'])}",
            *(_percent(row[key]) for key in shown),
        ]
        for row in table
    ]
    return [header, *body]


def csv_text(header: Sequence[str], lines: Iterable[Iterable[Any]], guard: str = "'") -> str:
    """Text that a spreadsheet would run gets `guard` before it. For paths, "./" does that and keeps them right."""

    def guarded(cell: Any) -> Any:
        return guard + cell if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    def record(values: Iterable[Any]) -> str:
        # The writer quotes only the line breaks that its own records end with, so it keeps its CR LF until here.
        csv.writer(buffer := io.StringIO()).writerow(values)
        return buffer.getvalue().removesuffix("\r\n") + "\n"

    return record(header) + "".join(record(map(guarded, line)) for line in lines)


def plain(table: Sequence[Row]) -> str:
    grid = cells(table)
    widths = [max(map(len, column)) for column in zip(*grid)]

    def padded(column: int, cell: str) -> str:
        return cell.ljust(widths[column]) if column < TEXT_COLUMNS else cell.rjust(widths[column])

    lines = ("  ".join(padded(column, cell) for column, cell in enumerate(line)).rstrip() for line in grid)
    return "\n".join([*lines, "", *notes(table), ""])


def markdown(table: Sequence[Row]) -> str:
    header, *body = ([cell.translate(MARKDOWN_ESCAPES) for cell in line] for line in cells(table))
    rule = ["---" if column < TEXT_COLUMNS else "--:" for column in range(len(header))]
    lines = (f"| {' | '.join(line)} |" for line in (header, rule, *body))
    return "\n".join([*lines, "", *(f"- {note.translate(MARKDOWN_ESCAPES)}" for note in notes(table)), ""])


def latex(table: Sequence[Row]) -> str:
    grid = cells(table)
    header, *body = (" & ".join(cell.translate(LATEX_ESCAPES) for cell in line) + r" \\" for line in grid)
    alignments = ("l" * TEXT_COLUMNS).ljust(len(grid[0]), "r")
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    return "\n".join([*lines, "", *(note.translate(LATEX_ESCAPES) for note in notes(table)), ""])


FORMATS: dict[str, Callable[[Sequence[Row]], str]] = {
    "table": plain,
    "markdown": markdown,
    "latex": latex,
    "csv": lambda table: csv_text(list(table[0]), (row.values() for row in table)),
    "json": lambda table: json.dumps(table, indent=1) + "\n",
}
