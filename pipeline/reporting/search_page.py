"""A search's ranked crops as a page."""

import os
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from pipeline.progress import progress
from pipeline.reporting.pages import render, thumbnail_url

CROP = 128  # pixels


def page(matches: Sequence[Any], model: str) -> str:
    """`matches` are a search's, of files. Each crop is in the page once, however often it is shown."""
    paths = list(dict.fromkeys(path for match in matches for path in (match.query, match.image)))
    crops = []
    with progress("draw", len(paths), "image") as bar:
        for path in paths:
            crops.append(thumbnail_url(path, CROP))
            bar.update()
    return render(
        "search.html",
        model=model,
        queries=[(query, list(rows)) for query, rows in groupby(matches, lambda match: match.query)],
        crops=crops,
        number={path: number for number, path in enumerate(paths)},
        basename=os.path.basename,
    )
