"""What this machine has learned of files of weights, so that it need not read them again."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pipeline.networks.locating import user_caches
from pipeline.storage.files import SETTLED_NS, fingerprint, write_bytes

T = TypeVar("T")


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


def once(note: str, compute: Callable[[], T]) -> T:
    if not (found := recall(note)):
        keep(note, found := compute())
    return found


def while_unchanged(name: str, files: Sequence[Path], compute: Callable[[], T]) -> T:
    """What `compute` gave when these files were last as they are now."""
    infos = {str(path.resolve()): path.stat() for path in files}
    if any(time.time_ns() - info.st_ctime_ns <= SETTLED_NS for info in infos.values()):
        return compute()
    stamps = [(path, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns) for path, info in infos.items()]
    return once(f"{name}-{fingerprint(*stamps)}", compute)
