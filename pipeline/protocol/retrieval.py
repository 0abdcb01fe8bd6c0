"""The retrieval protocol: which images are queries, which are the gallery, and which of those count for a query."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline.datasets.levels import folders_of, split_of
from pipeline.datasets.records import Dataset, Record, label_numbers
from pipeline.errors import SameviewError
from pipeline.protocol.splits import LEARNED_FROM


def queries_and_gallery(dataset: Dataset) -> tuple[list[Record], list[Record]]:
    """The data set's own queries and its test half, or else all of its images as both."""
    if not (queries := [dataset.records[number] for number in dataset.query_numbers()]):
        return dataset.records, dataset.records
    others = [record for record in dataset.records if record.path not in dataset.queries]
    if not any(record.split for record in others) and dataset.layout != "manifest":
        # VeRi's records have no split, since its pairs are split afresh. Its folders still tell.
        tree = folders_of(Path(dataset.source), [record.path for record in others])
        named = (next(filter(None, map(split_of, reversed(tree[record.path]))), "") for record in others)
        others = [record._replace(split=split) for record, split in zip(others, named)]
    unlearned = [record for record in others if record.split not in LEARNED_FROM]
    if not (gallery := [record for record in unlearned if record.split] or unlearned):
        raise SameviewError(f"{dataset.source} has queries, but no gallery. Add its test images.")
    return queries, gallery


@dataclass(frozen=True)
class Retrieval:
    records: Sequence[Record]  # distinct images, of which one may be both a query and in the gallery
    queries: np.ndarray  # places in `records`
    gallery: np.ndarray

    @cached_property
    def vehicles(self) -> np.ndarray:
        return label_numbers(self.records, "vehicle")

    @cached_property
    def cameras(self) -> np.ndarray:
        return label_numbers(self.records, "camera")

    @cached_property
    def sightings(self) -> np.ndarray:
        """A number that the images of one vehicle from one camera share. An image with no camera shares none."""
        cameras = np.where(self.cameras >= 0, self.cameras, -1 - np.arange(len(self.records)))
        return np.unique(np.column_stack([self.vehicles, cameras]), axis=0, return_inverse=True)[1].ravel()

    def only(self, usable: np.ndarray) -> "Retrieval":
        """`usable` is a mask of the records."""
        return replace(self, queries=self.queries[usable[self.queries]], gallery=self.gallery[usable[self.gallery]])

    def truth(self, query: int) -> tuple[np.ndarray, np.ndarray]:
        """Two masks of the gallery: the images that are ranked for this query, and its true matches among them."""
        ranked = self.sightings[self.gallery] != self.sightings[query]
        return ranked, ranked & (self.vehicles[self.gallery] == self.vehicles[query])

    @cached_property
    def answerable(self) -> "Retrieval":
        """Without the queries that have no true match, for which no figure is defined."""

        def in_gallery(numbers: np.ndarray) -> np.ndarray:
            """For each query, how many gallery images have its number."""
            return np.bincount(numbers[self.gallery], minlength=len(numbers))[numbers[self.queries]]

        has_match = in_gallery(self.vehicles) > in_gallery(self.sightings)
        return replace(self, queries=self.queries[has_match])

    def require_answerable(self) -> None:
        if not len(self.answerable.queries):
            raise SameviewError(
                "No query has a true match: another image of its vehicle in the gallery, from another camera where "
                "cameras are labelled. Add such images, or check the labels."
            )
