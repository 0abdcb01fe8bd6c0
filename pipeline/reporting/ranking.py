"""mAP, rank-1 and rank-5. Where scores tie, each is its mean over every order of the tied images."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pipeline.datasets.records import SYNTHETIC_NOTE


@dataclass(frozen=True)
class Figures:
    map: float
    rank1: float
    rank5: float
    queries: int

    @classmethod
    def mean(cls, by_query: np.ndarray) -> "Figures":
        """From rows of `query_figures`."""
        average_precision, rank1, rank5 = by_query.mean(0).tolist()
        return cls(average_precision, rank1, rank5, len(by_query))

    def __str__(self) -> str:
        return f"mAP {100 * self.map:.1f}%, rank-1 {100 * self.rank1:.1f}%, rank-5 {100 * self.rank5:.1f}%"


def query_figures(scores: np.ndarray, true: np.ndarray) -> tuple[float, float, float]:
    """One query's average precision, rank-1 and rank-5, from its gallery's scores and a mask of its true matches."""
    ascending = np.sort(scores)
    levels, matches = (found[::-1] for found in np.unique(scores[true], return_counts=True))
    # For each score that a true match has, from the highest: the images above it, and those at it.
    above = len(scores) - np.searchsorted(ascending, levels, "right")
    tied = len(scores) - np.searchsorted(ascending, levels, "left") - above

    precisions, matches_above = 0.0, 0
    for ahead, size, own in zip(above.tolist(), tied.tolist(), matches.tolist()):
        places = np.arange(size)  # a match is as likely to be at each
        matches_so_far = matches_above + 1 + places * (own - 1) / max(size - 1, 1)
        precisions += own * float(np.mean(matches_so_far / (ahead + places + 1)))
        matches_above += own

    def chance_within(rank: int) -> float:
        drawn = int(np.clip(rank - above[0], 0, tied[0]))
        return 1 - math.comb(tied[0] - matches[0], drawn) / math.comb(tied[0], drawn)

    return precisions / matches_above, chance_within(1), chance_within(5)


@dataclass(frozen=True)
class Ranking:
    model: str
    figures: Figures
    gallery: int
    own_queries: bool  # whether the data set names its queries
    queries_without_match: int
    images_without_camera: int
    images_left_out: int
    synthetic: bool
    shortlist: int | None  # None: every score is the model's own
    images_learned_from: int | None  # None: another tool's embeddings do not tell
    unseen: Figures | None  # of the queries whose vehicles the model did not learn from, if it learned from others

    def notes(self) -> list[str]:
        notes = []
        if self.synthetic:
            notes.append(SYNTHETIC_NOTE)
        protocol = (
            "The data set's own queries search its gallery" if self.own_queries else "Each image queries the rest"
        )
        notes.append(f"{protocol}, without its vehicle's images from its own camera. Copies count once.")
        if self.images_without_camera:
            notes.append(
                f"{self.images_without_camera:,} images have no camera label, so a true match may be a near copy "
                "from the same camera, which makes the figures higher."
            )
        if self.queries_without_match:
            notes.append(f"{self.queries_without_match:,} more queries have no true match, and do not count.")
        if self.images_left_out:
            notes.append(f"Images left out: {self.images_left_out:,}.")
        if self.shortlist:
            notes.append(
                f"The model re-ranked a shortlist of {self.shortlist:,} images for each query, and the rest follow by "
                f"a quick similarity. --shortlist {self.gallery} scores them all."
            )
        if self.images_learned_from is None:
            notes.append("The figures are inflated if the tool learned from these vehicles, which cannot be checked.")
        elif self.images_learned_from:
            notes.append(f"The model learned from {self.images_learned_from:,} of these images: figures are inflated.")
        if self.unseen:
            notes.append(f"On the {self.unseen.queries:,} queries of vehicles it did not learn from: {self.unseen}.")
        return notes

    def fields(self) -> dict[str, Any]:
        fields = asdict(self)
        return fields.pop("figures") | fields | {"notes": self.notes()}

    def __str__(self) -> str:
        counts = f"{self.figures.queries:,} queries, {self.gallery:,} gallery images"
        return "\n".join([str(self.figures), f"{counts}; {self.model}", "", *self.notes()])
