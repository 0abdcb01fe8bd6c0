"""The report as one HTML file, with its pictures inside it."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from pipeline.heads.calibration import sigmoid
from pipeline.protocol.splits import SPLITS
from pipeline.reporting import metrics, tables
from pipeline.reporting.grids import Grid
from pipeline.reporting.pages import data_url, render, thumbnail_url
from pipeline.reporting.plots import Plot, Stroke
from pipeline.reporting.results import Evaluation, Result

MISTAKES = 4  # of each kind, for each head
CROP = 160  # pixels
ROC_POINTS = 300
LOWEST_FALSE_ACCEPTS = 0.1  # per cent
FALSE_ACCEPT_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
# The title and scale of each column of a head's diagnostic `sizes`, after the first, which is the size.
SIZE_CURVES = (("Validation accuracy (%)", 100), ("Zeros in the codes (%)", 100), ("Log discriminative ratio", 1))
PICTURES = ("atoms", "originals", "reconstructions")


@dataclass(frozen=True)
class Mistake:
    same: bool  # the truth
    probability: float
    images: list[int]


def roc_curve(log_odds: np.ndarray, same: np.ndarray) -> np.ndarray:
    """(n, 2) false and true accepts, in per cent. It starts at one false accept: the pairs show no lower rate."""
    false_rates, true_rates = metrics.roc(log_odds, same)
    drawn = np.geomspace(max(1 / (~same).sum(), LOWEST_FALSE_ACCEPTS / 100), 1, ROC_POINTS)
    last_within = np.searchsorted(false_rates, drawn, side="right") - 1
    return 100 * np.column_stack([drawn, true_rates[last_within]])


def _roc_plots(evaluation: Evaluation) -> Iterator[Plot]:
    for split in ("easy", "hard"):
        chosen = evaluation.pairs["split"] == SPLITS.index(split)
        same = evaluation.same[chosen]
        if metrics.enough_of_both(same):
            curves = {head: roc_curve(result.log_odds[chosen], same) for head, result in enumerate(evaluation.results)}
            yield Plot(f"True accepts (%), {split} test", "False accepts (%)", FALSE_ACCEPT_TICKS, curves, (6, 4.5))


def _size_plots(results: list[Result]) -> Iterator[Plot]:
    sizes = {head: result.diagnostics.get("sizes", np.empty(0)) for head, result in enumerate(results)}
    if tried := {head: rows for head, rows in sizes.items() if len(rows) > 1}:
        for column, (title, scale) in enumerate(SIZE_CURVES, 1):
            curves = {head: np.column_stack([rows[:, 0], scale * rows[:, column]]) for head, rows in tried.items()}
            yield Plot(title, "Atoms", (2, 4, 8, 16, 32, 64), curves, (4, 3))


def _worst_mistakes(evaluation: Evaluation, result: Result) -> Iterator[Mistake]:
    tested = evaluation.pairs["split"] > SPLITS.index("val")
    accepted = result.log_odds > 0
    for same in (False, True):
        wrong = np.flatnonzero(tested & (evaluation.same == same) & (accepted != same))
        surest_first = wrong[np.argsort(-np.abs(result.log_odds[wrong]), kind="stable")]
        for pair in surest_first[:MISTAKES]:
            yield Mistake(same, float(sigmoid(result.log_odds[pair])), evaluation.pairs["images"][pair].tolist())


def tables_page(summary: str, grids: Sequence[Grid], notes: Sequence[str]) -> str:
    return render("report.html", summary=summary, grids=grids, notes=notes, heads=[], crops={})


def page(evaluation: Evaluation, picture: Callable[[int], Image.Image | bytes]) -> str:
    """`picture` gives an image, or its file's bytes, by its number. Curves and mistakes are of each first seed."""
    results, table = [seeds[0] for seeds in evaluation.rows], tables.rows(evaluation)
    evaluation = replace(evaluation, results=results)
    mistakes = [list(_worst_mistakes(evaluation, result)) for result in results]
    shown = sorted({image for own in mistakes for mistake in own for image in mistake.images})
    heads = [
        {
            "name": result.name,
            "stroke": Stroke.of(number),
            "size": result.diagnostics.get("size"),
            "mistakes": mistakes[number],
            "pictures": {
                name: [data_url(Image.fromarray(pixels), "png") for pixels in result.diagnostics[name]]
                for name in PICTURES
                if name in result.diagnostics
            },
        }
        for number, result in enumerate(results)
    ]
    return render(
        "report.html",
        summary=evaluation.dataset.summary(),
        grids=[tables.grid(table)],
        notes=tables.notes(table),
        heads=heads,
        roc_plots=list(_roc_plots(evaluation)),
        size_plots=list(_size_plots(results)),
        crops={image: thumbnail_url(picture(image), CROP) for image in shown},
        names={image: os.path.basename(evaluation.dataset.records[image].path) for image in shown},
    )
