"""report: the scores that training left, as tables."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from pipeline.cache.folder import Cache
from pipeline.datasets.images import decode, digest, read_bytes
from pipeline.errors import SameviewError
from pipeline.protocol.pairs import TRAIN
from pipeline.reporting import tables
from pipeline.reporting.results import Evaluation, Result
from pipeline.stages.results import saved_results


def report(cache: Cache, form: str = "table", results: Sequence[Result] = ()) -> str:
    """Of every head trained on the current pairs, unless some results are given."""
    run = cache.run()
    held = run.pairs[run.pairs["split"] != TRAIN]
    vehicles = run.numbers("vehicle")[held["images"]]
    evaluation = Evaluation(run.dataset, run.networks.preset, held, vehicles, list(results) or saved_results(run))
    if form != "html":
        return tables.FORMATS[form](tables.rows(evaluation))

    from pipeline.reporting.html import page

    def picture(image: int) -> Image.Image:
        """The file if it is still what was scored, and otherwise the cache's thumbnail."""
        record = run.dataset.records[image]
        with suppress(SameviewError):
            if digest(data := read_bytes(record.path)) == record.digest:
                return decode(data)
        return Image.fromarray(features("thumbnail", np.array(image)))

    with cache.reading():
        features = cache.stored(run.networks, [record.digest for record in run.dataset.records]).features
        return page(evaluation, picture)
