"""CSV text that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(header: Sequence[str], lines: Iterable[Iterable[Any]], guard: str = "'") -> str:
    """Text that a spreadsheet would run gets `guard` before it. For paths, "./" does that and keeps them right."""

    def guarded(cell: Any) -> Any:
        return guard + cell if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    def record(values: Iterable[Any]) -> str:
        # The writer quotes only the line breaks that its own records end with, so it keeps its CR LF until here.
        csv.writer(buffer := io.StringIO()).writerow(values)
        return buffer.getvalue().removesuffix("\r\n") + "\n"

    return record(header) + "".join(record(map(guarded, line)) for line in lines)
