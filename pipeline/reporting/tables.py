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
TEXT_COLUMNS = 3
FORMULA = ("=", "+", "-", "@", "\t", "\r")


def rows(evaluation: Evaluation) -> list[Row]:
    dataset, results, views_filtered = evaluation.dataset, evaluation.results, evaluation.views_filtered
    found: list[list[Row]] = [[] for _ in results]
    for split in np.unique(evaluation.pairs["split"]):
        chosen = evaluation.pairs["split"] == split
        correct = np.array([(result.log_odds[chosen] > 0) == evaluation.same[chosen] for result in results])
        limits = metrics.intervals(correct, evaluation.vehicles[chosen])
        for own, result, right, (low, high) in zip(found, results, correct, limits.tolist()):
            paper = dict(zip(("easy", "hard"), PAPER.get(dataset.layout, {}).get(result.name, ()))).get(SPLITS[split])
            own.append(
                {
                    "head": result.name,
                    "split": SPLITS[split],
                    "preset": evaluation.preset,
                    "pairs": len(right),
                    "accuracy": float(right.mean()),
                    "accuracy_low": low,
                    "accuracy_high": high,
                    **metrics.figures(result.log_odds[chosen], evaluation.pairs["kind"][chosen]),
                    "paper_accuracy": paper and round(paper / 100, 4),
                    "folds": evaluation.folds,
                    "synthetic": dataset.layout == "synthetic",
                    "views_filtered": views_filtered,
                    "images_left_out": len(dataset.left_out),
                    "remark": result.remark,
                }
            )
    return [row for own in found for row in own]


def notes(table: Sequence[Row]) -> list[str]:
    row = table[0]
    lines = [
        row["synthetic"] and "SYNTHETIC data: this shows that the pipeline runs, and says nothing of real accuracy.",
        "Figures are percentages, and blank where too few pairs support them. Thresholds come from val.",
        row["folds"] > 1 and f"Cross-validated by vehicle, in {row['folds']} folds.",
        not row["views_filtered"] and "There are no view labels, so views were not filtered.",
        row["images_left_out"] and f"Images left out: {row['images_left_out']:,}; extract names them.",
        any(r["paper_accuracy"] for r in table)
        and "The last column is quoted from DRnet's paper: other pairs, SuperPoint, and a fine-tuned BoT.",
        *dict.fromkeys(f"{r['head']} {r['remark']}." for r in table if r["remark"]),
    ]
    return [line for line in lines if line]


def cells(table: Sequence[Row]) -> list[list[str]]:
    """The header, then each row, as text."""
    shown = [key for key in TITLES if key != "paper_accuracy" or any(row[key] for row in table)]

    def percent(value: float | None) -> str:
        return "" if value is None else f"{100 * value:.1f}"

    return [["head", "split", "preset", "pairs", "accuracy", "95% interval", *(TITLES[key] for key in shown)]] + [
        [
            *(row[key] for key in ("head", "split", "preset")),
            str(row["pairs"]),
            percent(row["accuracy"]),
            f"{percent(row['accuracy_low'])} to {percent(row['accuracy_high'])}",
            *(percent(row[key]) for key in shown),
        ]
        for row in table
    ]


def csv_text(header: Sequence[str], lines: Iterable[Iterable[Any]], guard: str = "'") -> str:
    """Text that a spreadsheet would run gets `guard` before it. For paths, "./" does that and keeps them right."""
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    writer.writerow(header)
    writer.writerows([guard + c if isinstance(c, str) and c.startswith(FORMULA) else c for c in line] for line in lines)
    return buffer.getvalue()


def plain(table: Sequence[Row]) -> str:
    grid = cells(table)
    widths = [max(map(len, column)) for column in zip(*grid)]
    lines = (
        "  ".join(c.ljust(w) if i < TEXT_COLUMNS else c.rjust(w) for i, (c, w) in enumerate(zip(line, widths))).rstrip()
        for line in grid
    )
    return "\n".join([*lines, "", *notes(table), ""])


def markdown(table: Sequence[Row]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))

    header, *body = ([escape(cell) for cell in line] for line in cells(table))
    rule = ["---" if i < TEXT_COLUMNS else "--:" for i in range(len(header))]
    lines = (f"| {' | '.join(line)} |" for line in (header, rule, *body))
    return "\n".join([*lines, "", *(f"- {escape(note)}" for note in notes(table)), ""])


def latex(table: Sequence[Row]) -> str:
    words = {
        "\\": "backslash",
        "~": "asciitilde",
        "^": "asciicircum",
        "<": "less",
        ">": "greater",
        "|": "bar",
    }
    escapes = str.maketrans({c: rf"\text{word}{{}}" for c, word in words.items()} | {c: "\\" + c for c in "&%$#_{}"})
    header, *body = (" & ".join(cell.translate(escapes) for cell in line) + r" \\" for line in cells(table))
    columns = ("l" * TEXT_COLUMNS).ljust(len(cells(table)[0]), "r")
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        header,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join([*lines, "", *(note.translate(escapes) for note in notes(table)), ""])


FORMATS: dict[str, Callable[[Sequence[Row]], str]] = {
    "table": plain,
    "markdown": markdown,
    "latex": latex,
    "csv": lambda table: csv_text(list(table[0]), (row.values() for row in table)),
    "json": lambda table: json.dumps(table, indent=1) + "\n",
}
