"""A reviewer's decisions on links, as the study's page saves them and as a spreadsheet saves them again."""

import unicodedata
from collections import defaultdict
from pathlib import Path

from pipeline.datasets.cells import label, truth
from pipeline.datasets.sightings import Camera
from pipeline.datasets.tables import read_table
from pipeline.errors import SameviewError

WORDS = {  # besides yes and no
    **dict.fromkeys(("accept", "accepted", "same"), True),
    **dict.fromkeys(("reject", "rejected", "different"), False),
}


def _plain(name: str) -> str:
    """What is left of a name once a spreadsheet has guarded it with a quote, trimmed it, or made 7 of 007."""
    name = unicodedata.normalize("NFC", name.removeprefix("'").strip())
    return name.lstrip("0") if name.isdecimal() else name


class _Tracks:
    """Finds a camera's track by its name."""

    def __init__(self, camera: Camera) -> None:
        self.source = camera.source
        self.exact = {track.name: place for place, track in enumerate(camera.tracks)}
        self.alike = defaultdict(list)
        for name, place in self.exact.items():
            self.alike[_plain(name)].append(place)

    def find(self, cell: str, where: str) -> int:
        if cell in self.exact:
            return self.exact[cell]
        if len(alike := self.alike[_plain(cell)]) == 1:
            return alike[0]
        raise SameviewError(
            f"{where}: {self.source} has no track {cell!r}. Give the decisions that were made on these two cameras, "
            "in this order."
        )


def read_decisions(path: Path, a: Camera, b: Camera) -> dict[tuple[int, int], bool]:
    """Whether each reviewed pair of tracks, by their places, is one vehicle. A row with no decision is passed over."""
    cameras = _Tracks(a), _Tracks(b)
    decisions: dict[tuple[int, int], tuple[bool, int]] = {}
    partners: dict[tuple[int, int], tuple[tuple[int, int], int]] = {}
    rows = list(read_table(path, ("track0", "track1"), ("decision",)))
    if rows and not any(word for _, (*_, word) in rows):
        raise SameviewError(f"{path} has no decisions. Add a column 'decision' that says accept or reject.")
    for line, (*names, word) in rows:
        if not word:
            continue
        where = f"{path}, line {line}"
        if (same := WORDS.get(label(word), truth(word))) is None:
            raise SameviewError(f"{where}: the decision is {word!r}. Write accept or reject, or leave it empty.")
        pair = cameras[0].find(names[0], where), cameras[1].find(names[1], where)
        earlier, earlier_line = decisions.setdefault(pair, (same, line))
        if earlier != same:
            raise SameviewError(f"{where}: line {earlier_line} decides this pair the other way. Remove one of them.")
        for side in (0, 1) if same else ():
            other, other_line = partners.setdefault((side, pair[side]), (pair, line))
            if other != pair:
                raise SameviewError(
                    f"{where}: track {names[side]!r} is also accepted on line {other_line}, and a track is linked "
                    "only once. Reject one of them."
                )
    return {pair: same for pair, (same, _) in decisions.items()}
