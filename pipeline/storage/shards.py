"""One immutable shard: stacked arrays and a `key` for each row, in HDF5 or zarr, named by its checksum."""

import io
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.errors import SameviewError
from pipeline.storage.files import checksum, files_in, fingerprint, publish, temporary

FORMAT = 1
SHARD_NAME = re.compile(r"[0-9a-f]{32}\.(h5|zarr)")
ZARR_FILE = re.compile(r"(\w[\w-]*/)?zarr\.json|\w[\w-]*/c(\.0)+")

Columns = dict[str, tuple[str, list[int]]]  # name: (dtype, a row's shape)


def require_format(found: object, what: object) -> None:
    if found != FORMAT:
        raise SameviewError(f"{what} has format {found}, and this release reads {FORMAT}. Upgrade sameview.")


@dataclass
class Shard:
    """What it takes to read a shard's rows straight from its files, and to check each one."""

    name: str
    signature: str  # of its files' sizes and times, when it was last verified
    columns: Columns
    places: list[tuple[str, int]]  # for each column, the path after the shard's, and the first byte there
    keys: np.ndarray  # (rows, key bytes)
    crcs: np.ndarray  # (rows, columns)


def _own_files(shard: Path) -> list[str]:
    """In order, and without what a file manager or a backup tool has left inside, such as .DS_Store."""
    if not shard.is_dir():
        return [str(shard)]
    start = len(str(shard)) + 1
    return [name for name in files_in(shard) if ZARR_FILE.fullmatch(name[start:].replace(os.sep, "/"))]


def signature(path: Path) -> str:
    return fingerprint([(info.st_size, info.st_mtime_ns) for info in map(os.stat, _own_files(path))])


def write_shard(folder: Path, suffix: str, keys: np.ndarray, columns: Mapping[str, np.ndarray]) -> Shard:
    """Arrays are stored whole and uncompressed, so that a row is one read at a known place."""
    arrays = {"key": keys, **columns}
    with temporary(folder) as written:
        if suffix == ".h5":
            import h5py

            # Built in memory, because HDF5 does not survive a failed write.
            with h5py.File(buffer := io.BytesIO(), "w") as file:
                file.attrs["format"] = FORMAT
                file.update(arrays)
            written.write_bytes(buffer.getbuffer())
        else:
            import zarr

            group = zarr.create_group(written, attributes={"format": FORMAT})
            for name, array in arrays.items():
                group.create_array(
                    name,
                    data=array,
                    chunks=array.shape,
                    compressors=None,
                    chunk_key_encoding={"name": "default", "separator": "."},
                    config={"write_empty_chunks": True},
                )
        path = folder / (checksum(*_own_files(written)) + suffix)
        publish(written, path)
    return _describe(path)


def verify_shard(path: Path) -> Shard | None:
    """Reads every byte. None if the shard is damaged, in which case no library is asked to parse it."""
    return _describe(path) if checksum(*_own_files(path)) == path.stem else None


def _describe(path: Path) -> Shard:
    if path.suffix == ".h5":
        import h5py

        with h5py.File(path, "r", locking=False) as file:
            require_format(file.attrs["format"], path)
            arrays = {name: array[...] for name, array in file.items()}
            places = {name: ("", array.id.get_offset()) for name, array in file.items()}
    else:
        import zarr

        require_format(zarr.open_group(path, mode="r").attrs["format"], path)
        chunks = (Path(name) for name in _own_files(path) if not name.endswith("zarr.json"))
        arrays = {chunk.parent.name: zarr.open_array(chunk.parent, mode="r")[...] for chunk in chunks}
        places = {name: (f"/{name}/c{'.0' * array.ndim}", 0) for name, array in arrays.items()}
    keys, names = arrays.pop("key"), sorted(arrays)
    crcs = [[zlib.crc32(row) for row in arrays[name].reshape(len(keys), -1)] for name in names]
    columns = {name: (arrays[name].dtype.str, list(arrays[name].shape[1:])) for name in names}
    ordered_places = [places[name] for name in names]
    return Shard(path.name, signature(path), columns, ordered_places, keys, np.array(crcs, "u4").T)
