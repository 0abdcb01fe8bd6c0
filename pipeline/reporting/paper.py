"""The report laid out as the DRnet paper's tables: methods against the easy and hard tests."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.datasets.records import SYNTHETIC, Dataset
from pipeline.errors import SameviewError
from pipeline.reporting import tables
from pipeline.reporting.grids import Grid, Mark
from pipeline.reporting.tables import Row

TESTS = ("easy", "hard")
PUBLISHED_SETS = ("VeRi-776", "VERI-Wild", "CityFlow", "VehicleID", SYNTHETIC)
SCORED_ROW = re.compile(r"(?!external:)([\w-]+):(.*)", re.DOTALL)  # as `score` names it: the head, and a label
DICTIONARIES = ("pcr", "nonmetric", "ksvd", "boost-ksvd-paper", "boost-ksvd-joined", "boost-ksvd")


@dataclass(frozen=True)
class Layout:
    caption: str
    titles: Mapping[str, str]  # of its heads' columns, in order
    needs: Sequence[str] = ()  # it is shown if one of these heads was trained


# The first also takes every head that no other names.
LAYOUTS = (
    Layout(
        "Test accuracy (%) of each method.",
        {"ratio": "Match ratio", "bot-full": "BoT", "dcc": "DCC", "transreid": "TransReID", "drnet": "DRnet"},
    ),
    Layout(
        "Test accuracy (%) of DRnet with and without ResNet features.",
        {"ratio": "Match ratio", "drnet-lg32": "DRnet without ResNet", "drnet": "DRnet"},
        needs=("drnet-lg32",),
    ),
    Layout(
        "Test accuracy (%) of DRnet without ResNet features, by its input.",
        {"drnet-sp32": "SP32", "drnet-sp-lg32": "SP-LG32", "drnet-lg32": "LG32"},
        needs=("drnet-sp32", "drnet-sp-lg32"),
    ),
    Layout("Test accuracy (%) of the dictionary methods.", {head: head for head in DICTIONARIES}, needs=DICTIONARIES),
)


@dataclass(frozen=True)
class Entry:
    """One method's figures in one block of a table."""

    block: str  # the data set, or "trained on → tested on"
    method: str  # the head, with its settings
    tests: Mapping[str, Row]  # the report's rows, by split

    @property
    def head(self) -> str:
        return self.method if self.method.startswith("external:") else self.method.split(",")[0]


def set_name(dataset: Dataset) -> str:
    source = Path(dataset.source)
    if dataset.layout in PUBLISHED_SETS:
        return dataset.layout
    return source.parent.name if source.name.lower() == "manifest.csv" else source.name


def _entries(reports: Mapping[str, Sequence[Row]]) -> list[Entry]:
    """Each data set's own, and then those across sets."""
    own, across = [], []
    for data, rows in reports.items():
        for name in dict.fromkeys(row["head"] for row in rows):
            tests = {row["split"]: row for row in rows if row["head"] == name and row["split"] in TESTS}
            if not tests:
                raise SameviewError(f"The pairs of {data} have no easy or hard test. Add some to `match --pairs`.")
            if not (scored := SCORED_ROW.fullmatch(name)):
                own.append(Entry(data, name, tests))
            elif scored[2].split(",")[0] == scored[1]:  # a cache's model file is named for its row, not for its set
                across.append(Entry(f"another set → {data}", scored[2], tests))
            else:
                across.append(Entry(f"{scored[2]} → {data}", scored[1], tests))
    return own + across


def _marks(entries: Sequence[Entry], test: str) -> dict[str, Mark]:
    """By method, within one block. Figures that print alike share a place."""
    printed = {entry.method: float(tables.percent(entry.tests[test]["accuracy"])) for entry in entries}
    places: list[Mark] = ["best", "second"]
    marked = dict(zip(sorted(set(printed.values()), reverse=True), places[: len(entries) - 1]))
    return {method: marked[figure] for method, figure in printed.items() if figure in marked}


@dataclass(frozen=True)
class Table:
    number: int
    layout: Layout
    entries: Sequence[Entry]

    def column(self, entry: Entry) -> str:
        """A head's title, unless some block has that head with several settings."""
        variants = Counter(other.block for other in self.entries if other.head == entry.head)
        return self.layout.titles.get(entry.head, entry.head) if max(variants.values()) == 1 else entry.method

    def blocks(self) -> Iterator[tuple[str, list[Entry]]]:
        for block in dict.fromkeys(entry.block for entry in self.entries):
            yield block, [entry for entry in self.entries if entry.block == block]

    def grid(self) -> Grid:
        places = {head: place for place, head in enumerate(self.layout.titles)}
        in_order = sorted(self.entries, key=lambda entry: places.get(entry.head, len(places)))
        header = ["data set", "test", *dict.fromkeys(map(self.column, in_order))]
        body: list[list[str]] = []
        marks, rules = {}, []
        for block, entries in self.blocks():
            rules.append(len(body))
            for test in entries[0].tests:
                cells = [block if len(body) in rules else "", test.capitalize(), *["-"] * (len(header) - 2)]
                ranked = _marks(entries, test)
                for entry in entries:
                    column = header.index(self.column(entry), 2)
                    cells[column] = tables.accuracy_text(entry.tests[test])
                    if entry.method in ranked:
                        marks[len(body), column] = ranked[entry.method]
                body.append(cells)
        return Grid(header, body, 2, self.layout.caption, self.number, marks, rules)

    def records(self) -> Iterator[Row]:
        """For CSV and JSON: one for each block and method."""
        for block, entries in self.blocks():
            for entry in entries:
                first = next(iter(entry.tests.values()))
                record = {"table": self.number, "data": block, "head": entry.method, "seeds": first["seeds"]}
                for test in TESTS:
                    row = entry.tests.get(test, {})
                    best = _marks(entries, test).get(entry.method) == "best" if row else None
                    record |= {test: row.get("accuracy"), f"{test}_std": row.get("accuracy_std"), f"{test}_best": best}
                yield record | {"synthetic": first["synthetic"], "remark": first["remark"]}


def paper_tables(reports: Mapping[str, Sequence[Row]]) -> list[Table]:
    """From each data set's name and its report's rows."""
    entries, named = _entries(reports), {head for layout in LAYOUTS for head in layout.titles}
    found = []
    for number, layout in enumerate(LAYOUTS, 1):
        own = [entry for entry in entries if entry.head in layout.titles or (number == 1 and entry.head not in named)]
        blocks = {entry.block for entry in own if not layout.needs or entry.head in layout.needs}
        if blocks:
            found.append(Table(number, layout, [entry for entry in own if entry.block in blocks]))
    return found


def notes(reports: Mapping[str, Sequence[Row]]) -> list[str]:
    """The reports' own, each with the data sets that it holds for, and the settings that a column's title hides."""
    by_data = {}
    for data, rows in reports.items():
        by_data[data] = tables.notes([row | {"paper_accuracy": None} for row in rows])
        by_data[data].append(f"The preset is {rows[0]['preset']}.")
        if changed := [entry.method for entry in _entries({data: rows}) if entry.method != entry.head]:
            by_data[data].append(f"Settings other than the defaults: {'; '.join(changed)}.")
    shared = [note for note in next(iter(by_data.values())) if all(note in own for own in by_data.values())]
    return shared + [f"{data}: {note}" for data, own in by_data.items() for note in own if note not in shared]
