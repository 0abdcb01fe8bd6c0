"""A data set's distinct images: exact copies count once, and an image that cannot be used is left out and named."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pipeline.cache.digests import digests
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Dataset, Record
from pipeline.errors import SameviewError, listing, log


def report_left_out(reasons: dict[str, str]) -> None:
    if reasons:
        log.warning(
            f"Left out {len(reasons):,} images:%s", listing([f"{path}: {why}" for path, why in reasons.items()])
        )


def require_images(dataset: Dataset) -> Dataset:
    if not dataset.records:
        raise SameviewError(f"No image in {dataset.source} can be used. Check the files named above.")
    return dataset


def group_copies(records: Sequence[Record], cache: Path) -> tuple[dict[str, list[Record]], dict[str, str]]:
    """The records of each digest, in the order of the digests. Also why each other path has no place among them."""
    found, failed = digests([record.path for record in records], cache)
    copies: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.path in found:
            copies[found[record.path]].append(record)
    agreed = {}
    for key, same in sorted(copies.items()):
        if len({record.vehicle for record in same}) == 1:
            agreed[key] = same
            continue
        for record in same:
            other = next(other for other in same if other.vehicle != record.vehicle)
            failed[record.path] = (
                f"vehicle {record.vehicle}{record.origin and ', ' + record.origin}, but the same image as {other}"
            )
    return agreed, failed


def index_dataset(data: Path, cache: Path, levels: Sequence[str] = ()) -> Dataset:
    """A data set's distinct images in the order of their digests, so that no two splits can share one."""
    dataset = read_dataset(data, levels)
    copies, failed = group_copies(dataset.records, cache)
    records, queries, repeats = [], set(), 0
    for key, same in copies.items():
        kept = min(same, key=lambda record: (record.labels, record.path))
        records.append(kept._replace(digest=key))
        if any(record.path in dataset.queries for record in same):
            queries.add(kept.path)
        repeats += len(same) - 1
    dataset = Dataset(dataset.source, dataset.layout, records, dataset.left_out | failed, frozenset(queries))
    log.info("Found %s.", dataset.summary() + (f"; {repeats:,} exact copies count once" if repeats else ""))
    report_left_out(dataset.left_out)
    return require_images(dataset)
