"""A study as one HTML page that needs no network: its chart, its table, and its links to review."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pipeline.datasets.best_crops import best_crops
from pipeline.datasets.images import Unreadable
from pipeline.reporting.pages import file_url, render, thumbnail_url
from pipeline.reporting.study import Link, Study
from pipeline.reporting.study_chart import chart
from pipeline.storage.files import fingerprint

CROPS = 2  # shown of each track
MOST_INSIDE = 4000  # crops, the least sure first; the page shows the others from their files
LARGE, SMALL, MOST_LARGE = 256, 144, 800  # pixels, and the crops that get the former


def _pictures(paths: list[str], folder: Path) -> list[str]:
    """Each crop's URL."""
    urls = [quote(os.fsencode(os.path.relpath(path, folder).replace(os.sep, "/"))) for path in paths]
    for place, path in enumerate(paths[:MOST_INSIDE]):
        with suppress(Unreadable):
            urls[place] = thumbnail_url(path, LARGE if place < MOST_LARGE else SMALL)
    return urls


def page(study: Study, folder: Path) -> str:
    """`folder` is where the page will be saved."""
    tracks, shown = study.tracks_by_name(), dict[str, int]()

    def described(link: Link, linked: bool) -> dict[str, object]:
        names = link.track0, link.track1
        crops = [
            [shown.setdefault(path, len(shown)) for path in best_crops(own[name], CROPS)]
            for own, name in zip(tracks, names)
        ]
        return vars(link) | {"linked": linked, "crops": crops, "same": study.decisions.get(names)}

    # A rejected pair is no longer a link, but the page must save that decision again, and let it be undone.
    rejected = [
        Link(a, b, tracks[0][a].stamp, tracks[1][b].stamp, None, 0.0)
        for (a, b), same in study.decisions.items()
        if not same
    ]
    pairs = [(link, True) for link in study.links] + [(link, False) for link in study.near_misses + rejected]
    pairs.sort(key=lambda pair: pair[0].probability if pair[1] else 1 - pair[0].probability)  # least sure first
    data = {
        "pairs": [described(link, linked) for link, linked in pairs],
        "pictures": _pictures(list(shown), folder),
        "name": fingerprint(list(shown), list(study.decisions.items())),
    }
    return render(
        "study.html",
        study=study,
        data=data,
        chart=file_url(chart(study), "png") if study.edges and study.links else None,
        some_outside=len(shown) > MOST_INSIDE,
    )
