"""What this machine has learned of files of weights, so that it need not read them again."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.networks.locating import user_caches
from pipeline.storage.files import file_stamp, fingerprint, write_bytes


def home() -> Path:
    """Where notes and compiled networks are kept. All of it can be made again."""
    return user_caches() / "sameview"


def recall(note: str) -> Any:
    with suppress(OSError, ValueError):
        return json.loads((home() / f"{note}.json").read_bytes())
    return None


def keep(note: str, found: Any) -> None:
    with suppress(OSError):
        write_bytes(home() / f"{note}.json", json.dumps(found).encode())


def once[T](note: str, compute: Callable[[], T]) -> T:
    if not (found := recall(note)):
        keep(note, found := compute())
    return found


def while_unchanged[T](name: str, files: Sequence[Path], compute: Callable[[], T]) -> T:
    """What `compute` gave when these files were last as they are now."""
    stamps = []
    for path in files:
        numbers, settled = file_stamp(path)
        if not settled:
            return compute()
        stamps.append((str(path.resolve()), *numbers))
    return once(f"{name}-{fingerprint(*stamps)}", compute)
