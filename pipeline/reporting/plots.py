"""The report's line plots, drawn by matplotlib as SVG that a page can hold."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # for any colour vision
DASHES = ((), (5, 2), (1, 2), (7, 2, 1, 2), (10, 4))
STYLE = {
    "axes.grid": True,
    "grid.color": "#ddd",
    "xtick.bottom": False,  # the grid marks them
    "ytick.left": False,
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "sameview",  # the same plot gives the same bytes
}


@dataclass(frozen=True)
class Stroke:
    colour: str
    dashes: tuple[int, ...]

    @classmethod
    def of(cls, head: int) -> "Stroke":
        """A numbered head's line, which is the same in every plot."""
        return cls(COLOURS[head % len(COLOURS)], DASHES[head // len(COLOURS) % len(DASHES)])


@dataclass(frozen=True)
class Plot:
    """Curves over a logarithmic x axis, which reaches exactly as far as they do."""

    title: str
    x_label: str
    x_ticks: Sequence[float]
    curves: Mapping[int, np.ndarray]  # (n, 2) points, by the number of the head
    inches: tuple[float, float]

    def figure(self) -> Figure:
        figure = Figure(self.inches, layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel=self.x_label, xmargin=0)
        for head, points in self.curves.items():
            stroke = Stroke.of(head)
            axes.plot(*points.T, color=stroke.colour, linestyle=(0, stroke.dashes))
        x, y = np.concatenate(list(self.curves.values())).T
        ticks = [tick for tick in self.x_ticks if x.min() <= tick <= x.max()]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        if np.ptp(y) < 0.01:  # a flat curve gives no scale of its own
            axes.set_ylim(1.05 * min(y.min(), 0), 1.05 * max(y.max(), 1))
        return figure

    def svg(self) -> str:
        with matplotlib.style.context(["default", STYLE]):  # whatever the user's matplotlibrc says
            no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            self.figure().savefig(document := io.StringIO(), format="svg", metadata=no_metadata)
        return "<svg" + document.getvalue().partition("<svg")[2]
