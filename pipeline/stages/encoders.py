"""For a head that learns an encoder: the images that it trains on, and that encoder's features of a run's pairs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image

from pipeline.cache.digests import digests
from pipeline.cache.folder import Cache
from pipeline.cache.runs import Run
from pipeline.datasets.images import decode
from pipeline.errors import SameviewError, listing
from pipeline.execution.extraction import File
from pipeline.execution.runner import Resources
from pipeline.heads.base import Head, Pairs
from pipeline.inference import image_set
from pipeline.networks.presets import Networks
from pipeline.storage.store import image_keys

DRAFT_SIDE = 1024  # twice the largest side that a head trains at. Only a photo of twice this again is decoded smaller


def require_images(cache: Cache, run: Run, images: np.ndarray) -> None:
    records = [run.dataset.records[image] for image in images]
    found, _ = digests([record.path for record in records], cache.root)
    if gone := [record.path for record in records if found.get(record.path) != record.digest]:
        raise SameviewError(
            f"This reads the images themselves, and {len(gone):,} are gone or changed since extract. Put them "
            "back, or run `sameview extract` on where they are now, which recomputes nothing for a moved image. "
            f"Heads such as fusion and drnet need only the cache.{listing(gone, 3)}"
        )


def image_reader(cache: Cache, run: Run) -> Callable[[int], Image.Image]:
    """Reads an image by its number. All of the run's are checked now, so that no training ends in a refusal."""
    require_images(cache, run, np.unique(run.pairs["images"]))
    files = [File(record.path, record.digest) for record in run.dataset.records]
    return lambda image: decode(files[image].read(), files[image].path, DRAFT_SIDE)


def as_head_reads(head: Head, pairs: Pairs, cache: Cache, run: Run, resources: Resources) -> Pairs:
    """The pairs, with the features of the head's own encoder if it has one. Those are computed once, and cached."""
    if not (head.encoder and len(pairs)):
        return pairs
    networks, images = Networks.only(head.encoder), np.unique(pairs.images)
    records = [run.dataset.records[image] for image in images]
    keys = [record.digest for record in records]
    if (cache.store(head.encoder).find(image_keys(keys)) >= 0).all():
        features = cache.stored(networks, keys).features
    else:
        require_images(cache, run, images)
        paths = [record.path for record in records]
        if run.writable:
            features = image_set.through_cache(networks, paths, cache, resources).features
        else:
            features = image_set.in_memory(networks, paths, resources).features
    return replace(pairs, features=lambda column, index: features(column, np.searchsorted(images, index)))
