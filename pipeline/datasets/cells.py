"""What a table's cell says, however it was spelt: a label, a whole number, yes or no, or nothing."""

import re
import unicodedata
from functools import cache

SPREADSHEET_ERRORS = ("#n/a", "#nv", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!")
UNKNOWN = {"unknown", "na", "n/a", "nan", "none", "null", "-", "?", *SPREADSHEET_ERRORS}
UNTRACKED = "-1"  # trackers' and re-identification sets' number for no identity
TRUTH = {
    **dict.fromkeys(("1", "yes", "y", "ja", "oui", "sí", "sì", "si"), True),
    **dict.fromkeys(("0", "no", "n", "nein", "nee", "non"), False),
    **dict.fromkeys(("true", "t", "wahr", "vrai", "verdadero", "vero", "waar"), True),
    **dict.fromkeys(("false", "f", "falsch", "faux", "falso", "onwaar"), False),
}


@cache
def label(text: str) -> str:
    """A camera, type, colour or view, in the one spelling by which it is compared."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return "" if text in UNKNOWN else text


def whole(cell: str) -> str:
    """1 for the 1.0, 1,00 or 1E+00 that a number format makes of it."""
    return re.sub(r"(?<=\d)([.,]0+)?([eE]\+0+)?$", "", cell)


@cache
def truth(cell: str) -> bool | None:
    """Yes or no, as people and spreadsheets write them. None for anything else."""
    return TRUTH.get(whole(label(cell)))
