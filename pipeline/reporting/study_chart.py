"""A study's chart: travel time against time of day."""

import io

import matplotlib.style
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, DateFormatter
from matplotlib.figure import Figure

from pipeline.datasets.times import Form
from pipeline.reporting.plots import COLOURS
from pipeline.reporting.study import Study

DOUBTFUL = 0.9  # probability
BLUE, ORANGE = COLOURS[:2]
HEADROOM = 2.5  # times the slowest interval's median; a vehicle that parked on the way must not flatten the rest


@matplotlib.style.context("default")  # whatever the user's matplotlibrc says
def chart(study: Study) -> bytes:
    """A PNG, which 20,000 links make no slower to show. The study has times and links."""
    tracks = study.tracks_by_name()[0]
    departures, edges = np.array([tracks[link.track0].time for link in study], float), np.array(study.edges)
    seconds = np.array([link.seconds for link in study], float)
    doubtful = np.array([link.probability < DOUBTFUL for link in study])
    rows = [(row.median_seconds, row.p15_seconds, row.p85_seconds) for row in study.intervals]
    median, p15, p85 = np.array(rows, float).repeat(2, 0).T  # at both ends, since the next interval may be empty

    figure = Figure((11.5, 4), layout="constrained")
    axes = figure.subplots()
    if study.clock.form is Form.SECONDS:
        axes.set_xlabel("Time at A (s)")
    else:
        local = (1000 * (times + (study.clock.offset or 0)) for times in (departures, edges))
        departures, edges = (times.astype("i8").astype("datetime64[ms]") for times in local)
        dated = ConciseDateFormatter(locator := AutoDateLocator())
        axes.xaxis.set(
            major_locator=locator, major_formatter=dated if study.clock.form is Form.DATED else DateFormatter("%H:%M")
        )
        axes.set_xlabel("Time of day at A")

    top = max(min(seconds.max(), HEADROOM * np.nanmax(np.abs(median))), np.nanmax(p85))
    size, drawn = float(np.clip(4000 / len(seconds), 1.5, 14)), np.minimum(seconds, top)
    ends = edges.repeat(2)[1:-1]
    axes.fill_between(ends, p15, p85, color="0.88", linewidth=0, label="15th to 85th percentile")
    for which, colour, marker, label in (
        (~doubtful & (seconds <= top), BLUE, "o", "Link"),
        (doubtful & (seconds <= top), ORANGE, "D", f"Link under {DOUBTFUL:.0%} sure"),
        (seconds > top, "0.3", "^", "Slower than the axis shows"),
    ):
        if which.any():
            axes.scatter(departures[which], drawn[which], size, colour, marker=marker, linewidths=0, label=label)
    axes.plot(ends, median, color="black", linewidth=1.4, label="Median")
    axes.set(ylabel="Travel time (s)", xlim=edges[[0, -1]])
    axes.set_ylim(bottom=0 if seconds.min() >= 0 else None)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper left", ncols=5, frameon=False, markerscale=np.sqrt(20 / size))
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
    return buffer.getvalue()
