"""Whole-or-nothing writes, and names made from content."""

import errno
import hashlib
import io
import json
import os
import re
import shutil
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

ARCHIVE_ERRORS = (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
TEMPORARY = re.compile(r"\.sameview-[0-9a-f]{32}\.tmp")
SETTLED_NS = 2 * 10**9  # a file this young could change again within its clock's tick
CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF)


def fingerprint(*parts: Any) -> str:
    """16 hex digits that stand for these arrays and JSON values."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, sort_keys=True).encode())
    return total.hexdigest()[:16]


def arrays_fingerprint(arrays: Mapping[str, np.ndarray], *about: Any) -> str:
    """Of the arrays' names, types, shapes and values, after these JSON values."""
    names = sorted(arrays)
    layout = [(name, arrays[name].dtype.str, arrays[name].shape) for name in names]
    return fingerprint(*about, layout, *(arrays[name] for name in names))


def files_in(path: str | Path) -> list[str]:
    """The file itself, or every file below the folder, in order."""
    if not os.path.isdir(path):
        return [str(path)]
    return sorted(os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)


def checksum(*files: str | Path) -> str:
    """32 hex digits of SHA-256 over these files' bytes, in order."""
    total = hashlib.sha256()
    for name in files:
        with open(name, "rb") as file:
            while block := file.read(2**20):
                total.update(block)
    return total.hexdigest()[:32]


def file_stamp(path: str | Path) -> tuple[tuple[int, ...], bool]:
    """Numbers that change whenever the file does, and whether it is old enough to be remembered by them."""
    now, info = time.time_ns(), os.stat(path)
    # No program can set ctime back, so an edit shows even if it keeps the size and mtime.
    return (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns), now - info.st_ctime_ns > SETTLED_NS


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: str | Path) -> None:
    """Does what the disk can: some network disks cannot sync a folder, and Windows cannot open one."""
    if os.name == "nt" and os.path.isdir(path):
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in CANNOT_SYNC:
            raise
    finally:
        os.close(descriptor)


@contextmanager
def temporary(folder: Path) -> Iterator[Path]:
    """A name of our own in the folder. Whatever still has it at the end is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".sameview-{uuid.uuid4().hex}.tmp"
    try:
        yield path
    except OSError as error:
        error.filename, error.filename2 = str(folder), None  # the temporary name means nothing to a user
        raise
    finally:
        if os.path.lexists(path):
            remove(path)


def publish(written: Path, path: Path) -> None:
    """Syncs a finished file or folder, then gives it its name."""
    for name in [*files_in(written), *(folder for folder, _, _ in os.walk(written))]:
        _sync(name)
    try:
        os.replace(written, path)
    except OSError:  # a folder is named by its content, so one that is there already is the same
        if not (written.is_dir() and path.is_dir()):
            raise
    _sync(path.parent)


def write_bytes(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        path.write_bytes(data)
        return
    path = path.resolve()
    with temporary(path.parent) as written:
        with written.open("wb") as file:
            with suppress(OSError):  # there is no file to replace, or the disk has no modes
                shutil.copymode(path, written)
            file.write(data)
        publish(written, path)


def write_arrays(path: Path, about: Any, **arrays: np.ndarray) -> None:
    """An .npz file, whose members carry checksums, with JSON in its member `about`."""
    text = np.frombuffer(json.dumps(about).encode(), np.uint8)
    with temporary(path.parent) as written:
        with written.open("wb") as file:
            # `about` comes last, so that damage which cuts the list of members short does not go unnoticed.
            np.savez(file, **arrays, about=text)  # type: ignore[arg-type]
        publish(written, path)


def read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Of an .npz. It is read whole, so that its checksum is tested before numpy believes its header."""
    return np.load(io.BytesIO(archive.read(f"{name}.npy")))


def read_arrays(path: Path, only: Sequence[str] | None = None) -> tuple[Any, dict[str, np.ndarray]] | None:
    """What `write_arrays` wrote, or None if the file is missing or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()] if only is None else ["about", *only]
            arrays = {name: read_member(archive, name) for name in names}
        return json.loads(arrays.pop("about").tobytes()), arrays
    except PermissionError:
        raise
    except (OSError, *ARCHIVE_ERRORS):
        return None
