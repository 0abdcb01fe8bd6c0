"""A folder's files of one kind, and the room that they take."""

import math
import os
import re
from pathlib import Path

from pipeline.storage.files import files_in


def children(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    return sorted(folder / name for name in os.listdir(folder) if pattern.fullmatch(name)) if folder.is_dir() else []


def size_of(path: Path) -> int:
    total = 0
    for name in files_in(path):
        try:
            total += os.lstat(name).st_size
        except FileNotFoundError:  # a running stage has just renamed it
            continue
    return total


def size_text(size: float) -> str:
    power = min(int(math.log(max(size, 1), 1024)), 4)
    return f"{size / 1024**power:.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
