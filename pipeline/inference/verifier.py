"""The Verifier: a trained model, answering for images that it has not seen."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from pipeline.datasets.images import ImageLike, decode
from pipeline.heads.base import Flaw, Pairs
from pipeline.heads.calibration import sigmoid
from pipeline.inference import image_set
from pipeline.inference.image_set import ImageSet
from pipeline.inference.scoring import FLAWS, PathLike, Scorer, load_scorer
from pipeline.inference.search import Images, Match, search

if TYPE_CHECKING:
    from pipeline.inference.link.durations import Duration, Travel
    from pipeline.reporting.study import Study


@dataclass(frozen=True)
class Verdict:
    """`probability` is that of one vehicle, for a pair that was as likely to be one as two."""

    probability: float
    same: bool
    reason: str = ""  # why the images could not be compared, if so
    model: str = ""  # its name and version

    def __str__(self) -> str:
        answer = "The same vehicle" if self.same else "Not the same vehicle"
        if self.reason.endswith(FLAWS[Flaw.TOO_POOR]):
            answer = "Undecided"
        return f"{answer}{self.reason and ': ' + self.reason}. Probability of the same: {self.probability:.4f}"


def _reason(first: Flaw, second: Flaw) -> str:
    if first == second:
        return f"both images {FLAWS[first][1]}" if first else ""
    return f"the first image {FLAWS[first][0]}" if first > second else f"the second image {FLAWS[second][0]}"


class Verifier:
    """Takes paths, PIL images, and RGB or grey arrays. Start with `Verifier.load`."""

    def __init__(self, scorer: Scorer, false_accept_rate: float | None = None) -> None:
        self._scorer, self._rate = scorer, false_accept_rate
        self._threshold = scorer.model.calibration.threshold(false_accept_rate)

    @classmethod
    def load(
        cls,
        model: PathLike | None = None,
        *,
        weights: PathLike | None = None,
        device: str = "auto",
        cache: PathLike | None = None,
        false_accept_rate: float | None = None,
        scheduler: str | None = None,
    ) -> Self:
        """Reads a model file, or the built-in model, and loads its networks.

        weights: a folder, by default SAMEVIEW_WEIGHTS. What it lacks comes from the hub.
        cache: a folder that keeps files' features. Without one, they last as long as the Verifier.
        false_accept_rate: the share of different pairs that may pass. By default, `same` is a probability over 0.5.
        scheduler: the address of a Dask cluster that extracts files' features, into a cache that it can see.
        """
        verifier = cls(load_scorer(model, cache, weights, device, scheduler), false_accept_rate)
        verifier.verify(*np.zeros((2, 8, 8), np.uint8))  # so that the first answer waits for nothing
        return verifier

    @property
    def model(self) -> str:
        """The model's name and version."""
        return self._scorer.title

    def _verdicts(self, images: ImageSet, pairs: np.ndarray, log_odds: np.ndarray) -> list[Verdict]:
        flaws = self._scorer.flaw_codes(images, np.arange(len(images.keys)))[pairs]
        same = (log_odds > self._threshold) & ~flaws.any(1)
        answers = zip(sigmoid(log_odds).tolist(), same.tolist(), (_reason(*both) for both in flaws.tolist()))
        return [Verdict(*answer, self.model) for answer in answers]

    def _one(self, a: ImageLike, b: ImageLike) -> tuple[Verdict, Pairs]:
        images = image_set.in_memory(self._scorer.model.needs, [a, b], self._scorer.resources)
        both = images.numbers[None]
        pair = self._scorer.pairs(images, images.in_order(both))
        return self._verdicts(images, both, self._scorer.model.log_odds(pair))[0], pair

    def _each(self, images: ImageSet) -> list[Verdict | None]:
        """For the images as they were given, two by two."""
        numbers = images.numbers.reshape(-1, 2)
        readable = numbers.min(1) >= 0
        if not readable.any():
            return [None] * len(numbers)
        log_odds = self._scorer.log_odds(images, numbers[readable], keep_matches=True)
        verdicts = iter(self._verdicts(images, numbers[readable], log_odds))
        return [next(verdicts) if usable else None for usable in readable]

    def _picture(self, sources: Sequence[ImageLike], verdict: Verdict, pair: Pairs, swapped: bool) -> Image.Image:
        """`swapped` says that the head read the two sources in the other order."""
        from pipeline.reporting.explain import SIDE, picture

        explanation = None if verdict.reason else self._scorer.model.head.explain(pair)
        if explanation and swapped:
            explanation = explanation.swapped()
        names = [os.fspath(source) if isinstance(source, str | os.PathLike) else "" for source in sources]
        crops = [decode(source, least_side=SIDE) for source in sources]
        return picture(crops, names, explanation, str(verdict), self.model)

    def verify(self, a: ImageLike, b: ImageLike) -> Verdict:
        return self._one(a, b)[0]

    def explain(self, a: ImageLike, b: ImageLike) -> tuple[Verdict, Image.Image]:
        """The verdict, and a picture of the two crops with their matches and the places where they disagree."""
        verdict, pair = self._one(a, b)
        return verdict, self._picture([a, b], verdict, pair, swapped=pair.images[0, 0] > pair.images[0, 1])

    def verify_pairs(self, pairs: Iterable[tuple[ImageLike, ImageLike]]) -> list[Verdict | None]:
        """A verdict for each pair, in order. None where an image is unreadable."""
        sources = [image for a, b in pairs for image in (a, b)]
        if not sources:
            return []
        with self._scorer.images(sources) as images:
            return self._each(images)

    def explain_pairs(
        self, pairs: Iterable[tuple[ImageLike, ImageLike]]
    ) -> Iterator[tuple[Verdict, Image.Image] | None]:
        """As `verify_pairs`, with each verdict's picture. Those are drawn one by one, since they are large."""
        sources = [image for a, b in pairs for image in (a, b)]
        if not sources:
            return
        with self._scorer.images(sources) as images:
            verdicts, numbers = self._each(images), images.numbers.reshape(-1, 2)
            readable = np.flatnonzero(numbers.min(1) >= 0)
            if len(readable):
                read = self._scorer.pairs(images, images.in_order(numbers[readable]), keep_matches=True)
            for place, verdict in enumerate(verdicts):
                if verdict is None:
                    yield None
                    continue
                pair = read[np.flatnonzero(readable == place)]
                swapped = pair.images[0, 0] != numbers[place, 0]
                yield verdict, self._picture(sources[2 * place : 2 * place + 2], verdict, pair, swapped)

    def search(self, query: Images, gallery: Images, *, top: int = 5, one_to_one: bool = False) -> list[Match]:
        """Each query's best `top` gallery images. Either side is an image, a folder, a manifest, or a list of images.

        With `one_to_one`, only the pairs that the assignment accepts: a query with no counterpart has none.
        """
        return search(self._scorer, query, gallery, top, one_to_one, self._rate)

    def link(
        self,
        a: PathLike,
        b: PathLike,
        *,
        travel: "Travel | None" = None,
        interval: "Duration" = "15m",
        reviewed: PathLike | None = None,
        date_order: str | None = None,
        clock_offset: "Duration" = 0,
    ) -> "Study":
        """The vehicles that passed camera A and then B, with their travel times.

        Each camera is a manifest, a folder of track folders, or a folder of crops. The options are the command's:

        travel: the least and the greatest travel time, as "30s..10m" or a pair. By default, any.
        interval: of the summary's rows.
        reviewed: a CSV file of decisions, as the study's page saves it.
        date_order: "dmy", "mdy" or "ymd", where the dates do not show it.
        clock_offset: how far B's clock is ahead of A's. It is taken off travel times.
        """
        from pipeline.inference.link import link

        return link(self._scorer, a, b, travel, interval, reviewed, date_order, clock_offset)
