"""The one rule for every output: it replaces only an empty file, or one of its own kind.

A command declares the `Kind` of each thing that it writes, calls `check_outputs` before any work, and ends with
`write_output`.
"""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import SameviewError

if TYPE_CHECKING:
    from PIL import Image

OPENING_BYTES = 2**16
MAX_JSON_BYTES = 2**26
PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
EXIF_SOFTWARE = 0x0131
NO_FORMAT = re.compile(r"(\.v?\d+|\.out|\.log|\.tmp|\.dat)?")  # suffixes that promise nothing, as in `model.v2`
DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+")


@dataclass(frozen=True)
class Kind:
    name: str  # completes "a sameview ...", such as "report"
    suffixes: tuple[str, ...]  # those that say truly what is written
    recognises: Callable[[Path], bool]  # whether sameview wrote this file, as this kind


def opens_with(pattern: str) -> Callable[[Path], bool]:
    """A test of a file's first bytes against a regular expression, in which `.` matches any byte."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern.encode(), file.read(OPENING_BYTES), re.DOTALL))

    return recognises


def csv_kind(name: str, *headers: Sequence[str], row: Callable[[list[str]], bool] = lambda cells: True) -> Kind:
    """A table with exactly one of these headers. Where users write that header too, `row` tells our rows apart."""
    has_header = opens_with("|".join(re.escape(",".join(header)) + "\n" for header in headers))

    def recognises(path: Path) -> bool:
        if not has_header(path):
            return False
        with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            width = len(next(rows := csv.reader(file)))
            try:
                return all(len(cells) == width and row(cells) for cells in rows)
            except csv.Error:
                return False

    return Kind(name, (".csv", ".txt"), recognises)


def json_kind(name: str, *keys: str) -> Kind:
    """An object that has these keys, or a list of such objects."""

    def recognises(path: Path) -> bool:
        try:
            found = path.stat().st_size <= MAX_JSON_BYTES and json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            return False
        objects = found if found and isinstance(found, list) else [found]
        return all(isinstance(each, dict) and each.keys() >= set(keys) for each in objects)

    return Kind(name, (".json", ".txt"), recognises)


def page_kind(name: str) -> Kind:
    """An HTML page with `<meta name="generator" content="sameview NAME">`."""
    mark = f'<meta name="generator" content="sameview {name}">'
    return Kind(name, (".html", ".htm"), opens_with(f".*{re.escape(mark)}"))


def picture_kind(name: str) -> Kind:
    """A picture that `picture_bytes` marked."""

    def recognises(path: Path) -> bool:
        from PIL import Image

        try:
            with Image.open(path, formats=list(PICTURE_FORMATS.values())) as picture:
                return picture.getexif().get(EXIF_SOFTWARE) == f"sameview {name}"
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return False

    return Kind(name, tuple(PICTURE_FORMATS), recognises)


def picture_bytes(picture: "Image.Image", kind: Kind, out: Path) -> bytes:
    """The picture in the format that `out` names, or else PNG, with the mark of its kind."""
    from PIL import Image

    exif = Image.Exif()
    exif[EXIF_SOFTWARE] = f"sameview {kind.name}"
    picture.save(buffer := io.BytesIO(), PICTURE_FORMATS.get(out.suffix.lower(), "PNG"), exif=exif)
    return buffer.getvalue()


MODEL = Kind("model", (".safetensors", ".model", ".bin"), opens_with(r'.{8}\{"__metadata__":\{"sameview":'))


def _is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor, which is written to and never replaced."""
    return bool(DESCRIPTOR.fullmatch(path.as_posix())) or (path.exists() and not (path.is_file() or path.is_dir()))


def _same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else os.path.realpath(a) == os.path.realpath(b)


def _check_place(out: Path) -> None:
    target = Path(os.path.realpath(out))
    if target.is_dir():
        raise SameviewError(f"{out} is a folder. Name a file to write.")
    if target.is_symlink():
        raise SameviewError(f"{out} is a link that leads back to itself. Name another file to write.")
    folder = next(folder for folder in target.parents if os.path.lexists(folder))  # the others will be made
    if not folder.is_dir():
        raise SameviewError(f"{out} cannot be written, as {folder} is not a folder. Name another file to write.")
    for needed in (folder, target):
        if needed.exists() and not os.access(needed, os.W_OK):
            raise SameviewError(f"{needed} is read-only. Check its permissions, or name another file to write.")


def _check_kind(out: Path, kind: Kind) -> None:
    if out.exists() and out.stat().st_size and not kind.recognises(out):
        raise SameviewError(
            f"{out} exists, and is not a sameview {kind.name}, so it stays. Name another file, or delete that one."
        )
    suffix = out.suffix.lower()
    if suffix not in kind.suffixes and not NO_FORMAT.fullmatch(suffix):
        raise SameviewError(
            f"{out}: this {kind.name} is not written as {suffix}. Give a name that ends in {', '.join(kind.suffixes)}."
        )


def check_outputs(outputs: Iterable[tuple[Path | None, Kind]], inputs: Iterable[Path | None] = ()) -> None:
    """Refuses an output that could not be written as named, or that would destroy something. None is skipped."""
    taken = [(path, "one of this command's inputs") for path in inputs if path]
    for out, kind in outputs:
        if out is None or _is_stream(out):
            continue
        _check_place(out)
        for other, use in taken:
            if _same_file(out, other):
                raise SameviewError(f"{out} is {use}. Name another file to write.")
        _check_kind(out, kind)
        taken.append((out, "named for two outputs"))


def refuse_changing(kept: Path, use: str, content: str, out: Path | None) -> None:
    """For a file of the output's own kind that must stay as it is."""
    if out and out.is_file() and _same_file(out, kept) and out.read_bytes() != content.encode(errors="surrogateescape"):
        raise SameviewError(f"{out} is {use}, so it stays. Name another file, or delete that one.")


def write_output(content: str | bytes, out: Path | None = None) -> None:
    """Writes a file whole or not at all. Without `out`, writes to standard output."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    if out is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    elif _is_stream(out):
        with out.open("ab") as stream:
            stream.write(data)
    else:
        from pipeline.storage.files import write_bytes

        write_bytes(out, data)
