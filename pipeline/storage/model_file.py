"""A model on disk: a safetensors file with its settings as JSON. Loading one runs no code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from pipeline.errors import SameviewError
from pipeline.storage.files import arrays_fingerprint, write_bytes
from pipeline.storage.shards import FORMAT, require_format

MAX_MODEL_BYTES = 2**30


def arrays_of(part: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Those named `part.NAME`, by NAME. A model's parts are `head` and `encoder`."""
    prefix = f"{part}."
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def write_model(path: Path, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format": FORMAT, "model": about, "checksum": arrays_fingerprint(arrays, about)}
    write_bytes(path, safetensors.numpy.save(arrays, {"sameview": json.dumps(header)}))


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not path.is_file():
        raise SameviewError(f"There is no model file {path}. Make one with `sameview train --out {path}`.")
    unusable = SameviewError(f"{path} is damaged, or is not a sameview model. Copy it again, or train it again.")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise unusable
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["sameview"])
            require_format(header["format"], path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if header["checksum"] != arrays_fingerprint(arrays, header["model"]):
            raise unusable
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError):
        raise unusable from None
    return header["model"], arrays
