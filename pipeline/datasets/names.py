"""Files' names as text."""


def legible(text: str) -> str:
    r"""Writes a byte that is not UTF-8, as in a Latin-1 name, as \xe9. Browsers and spreadsheets would lose it."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
