"""Another tool's results, so that they can be scored on our pairs."""

import os
import zipfile
from pathlib import Path

import numpy as np

from pipeline.datasets.tables import ImagePaths
from pipeline.errors import SameviewError
from pipeline.storage.files import ARCHIVE_ERRORS, read_member


def read_embeddings(path: Path) -> tuple[list[str], np.ndarray]:
    """An .npz file's `paths`, made absolute, and its `embeddings`, a row for each."""
    try:
        with zipfile.ZipFile(path) as archive:
            names, embeddings = read_member(archive, "paths"), read_member(archive, "embeddings")
        embeddings = embeddings.astype("f4", copy=False)
        usable = names.ndim == 1 and embeddings.ndim == 2 and len(names) == len(embeddings) and names.dtype.kind in "SU"
    except (TypeError, *ARCHIVE_ERRORS):
        usable = False
    if not usable or not np.isfinite(embeddings).all():
        raise SameviewError(
            f"{path} must hold `paths` (n strings) and `embeddings` (n rows of finite numbers), and no pickles. "
            "Write it with numpy.savez(file, paths=..., embeddings=...)."
        )
    find = ImagePaths(path)
    paths = [find(os.fsdecode(name), row) for row, name in enumerate(names.tolist(), 1)]
    find.check()
    return paths, embeddings
