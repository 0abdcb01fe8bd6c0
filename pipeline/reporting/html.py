"""The report as one HTML file, with its pictures inside it."""

import base64
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image, ImageOps

from pipeline.heads.calibration import sigmoid
from pipeline.protocol.splits import SPLITS
from pipeline.reporting import metrics, tables
from pipeline.reporting.results import Evaluation, Result

MISTAKES = 4  # of each kind, for each head
CROP = 160
CURVE_POINTS = 300
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("none", "7 3", "2 3", "10 3 2 3", "14 6")
SIZE_CURVES = (("Validation accuracy (%)", 100), ("Zeros in the codes (%)", 100), ("Log discriminative ratio", 1))
PICTURES = ("atoms", "originals", "reconstructions")


def _inline(image: Image.Image, form: str) -> str:
    image.save(buffer := io.BytesIO(), form, quality=85)
    return f"data:image/{form};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _ticks(values: np.ndarray) -> np.ndarray:
    """A few round numbers that span the values."""
    if np.ptp(values) < 0.01:  # a flat curve gives no scale of its own
        values = np.r_[values, 0, 1]
    rough = np.ptp(values) / 5
    step = next(s for s in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if s >= rough)
    first = np.floor(values.min() / step)
    return np.arange(first, max(np.ceil(values.max() / step), first + 1) + 1) * step


def _chart(title: str, x_title: str, x_ticks: list[float], curves: dict[int, np.ndarray]) -> dict[str, Any]:
    """Each numbered head's (n, 2) points, as percentages of a plot whose x axis is logarithmic."""
    y_ticks = _ticks(np.concatenate(list(curves.values()))[:, 1])

    def across(x: Any) -> np.ndarray:
        return np.interp(np.log(np.maximum(x, x_ticks[0])), np.log([x_ticks[0], x_ticks[-1]]), [0, 100])

    def down(y: np.ndarray) -> np.ndarray:
        return np.interp(y, y_ticks[[0, -1]], [100, 0])

    return {
        "title": title,
        "x_title": x_title,
        "x": list(zip(x_ticks, across(x_ticks))),
        "y": list(zip(y_ticks, down(y_ticks))),
        "curves": {head: np.c_[across(xy[:, 0]), down(xy[:, 1])] for head, xy in curves.items()},
    }


def _rocs(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    for split in ("easy", "hard"):
        chosen = evaluation.pairs["split"] == SPLITS.index(split)
        same = evaluation.same[chosen]
        if min(same.sum(), (~same).sum()) >= metrics.FEWEST:
            curves = {}
            for head, result in enumerate(evaluation.results):
                curve = 100 * np.c_[metrics.roc(result.log_odds[chosen], same)]
                kept = np.searchsorted(curve[:, 0], np.geomspace(0.1, 100, CURVE_POINTS), side="right") - 1
                curves[head] = np.c_[np.geomspace(0.1, 100, CURVE_POINTS), curve[kept, 1]]
            yield _chart(f"True accepts (%), {split} test", "False accepts (%)", [0.1, 1, 10, 100], curves)


def _sizes(results: list[Result]) -> Iterator[dict[str, Any]]:
    tried = {head: r.diagnostics["sizes"] for head, r in enumerate(results) if len(r.diagnostics.get("sizes", ())) > 1}
    for column, (title, scale) in enumerate(SIZE_CURVES if tried else (), 1):
        curves = {head: rows[:, [0, column]] * [1, scale] for head, rows in tried.items()}
        yield _chart(title, "Atoms", [2, 4, 8, 16, 32, 64], curves)


def _mistakes(evaluation: Evaluation, result: Result) -> list[dict[str, Any]]:
    tested = evaluation.pairs["split"] > SPLITS.index("val")
    found = []
    for same in (False, True):
        wrong = np.flatnonzero(tested & (evaluation.same == same) & ((result.log_odds > 0) != same))
        for pair in wrong[np.argsort(-np.abs(result.log_odds[wrong]), kind="stable")[:MISTAKES]]:
            images = evaluation.pairs["images"][pair].tolist()
            found.append({"same": same, "probability": sigmoid(result.log_odds[pair]), "images": images})
    return found


def page(evaluation: Evaluation, picture: Callable[[int], Image.Image]) -> str:
    results, table = evaluation.results, tables.rows(evaluation)
    heads = [
        {
            "name": result.name,
            "colour": COLOURS[number % len(COLOURS)],
            "dashes": DASHES[number // len(COLOURS) % len(DASHES)],
            "size": result.diagnostics.get("size"),
            "mistakes": _mistakes(evaluation, result),
            "pictures": {
                name: [_inline(Image.fromarray(pixels), "png") for pixels in result.diagnostics[name]]
                for name in PICTURES
                if name in result.diagnostics
            },
        }
        for number, result in enumerate(results)
    ]
    shown = sorted({image for result in results for pair in _mistakes(evaluation, result) for image in pair["images"]})
    loader = PackageLoader("pipeline.reporting", "")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return templates.get_template("report.html").render(
        summary=evaluation.dataset.summary(),
        cells=tables.cells(table),
        text_columns=tables.TEXT_COLUMNS,
        notes=tables.notes(table),
        heads=heads,
        rocs=list(_rocs(evaluation)),
        sizes=list(_sizes(results)),
        crops={image: _inline(ImageOps.contain(picture(image), (CROP, CROP)), "jpeg") for image in shown},
        names={image: os.path.basename(evaluation.dataset.records[image].path) for image in shown},
    )
