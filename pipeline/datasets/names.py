"""The names of files and folders: what they say, and how they are written as text."""

import re

# What cameras and detectors call folders that hold many vehicles, such as those of Ultralytics' `save_crop`.
NOT_A_VEHICLE = re.compile(
    r"(cam|camera|video|clip|seq)[\W_]*\d+|bus(es)?|lorr(y|ies)"
    r"|(car|truck|van|suv|sedan|pickup|taxi|(motor)?bike|motorcycle|bicycle|person|vehicle|crop|image|img|photo)s?",
    re.IGNORECASE,
)


def legible(text: str) -> str:
    r"""Writes a byte that is not UTF-8, as in a Latin-1 name, as \xe9. Browsers and spreadsheets would lose it."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
