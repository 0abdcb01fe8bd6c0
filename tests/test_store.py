import os
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from pipeline.datasets.embeddings import read_embeddings
from pipeline.errors import SameviewError
from pipeline.storage import shards
from pipeline.storage.files import files_in, read_arrays, remove, write_arrays
from pipeline.storage.shards import write_shard
from pipeline.storage.store import Store
from tests.helpers import flip_a_bit

KEYS = np.arange(8 * 16, dtype="u1").reshape(8, 16)
VALUES = np.random.default_rng(0).random((8, 2000), "f4")
both = pytest.mark.parametrize("suffix", [".h5", ".zarr"])


def largest_file(shard):
    return Path(max(files_in(shard), key=os.path.getsize))


@given(st.data(), st.sampled_from([".h5", ".zarr"]))
def test_round_trip(data, suffix):
    keys = data.draw(st.lists(st.binary(min_size=16, max_size=16), min_size=1, max_size=12, unique=True))
    keys = np.frombuffer(b"".join(keys), "u1").reshape(-1, 16)
    shape = (len(keys), *data.draw(array_shapes(min_dims=0, max_dims=3, max_side=3)))
    values = data.draw(arrays(st.sampled_from(["f2", "f4", "i1", "i2", "u1"]), shape))
    order = np.array(data.draw(st.permutations(range(len(keys)))))
    with tempfile.TemporaryDirectory() as folder:
        for part in np.array_split(order, data.draw(st.integers(1, min(3, len(keys))))):
            write_shard(Path(folder), suffix, keys[part], {"x": values[part]})
        for _ in ("from the shards", "from the index"):
            read = Store(Path(folder)).rows(keys).read("x", order)
            assert (read.dtype, read.shape, read.tobytes()) == (values.dtype, shape, values[order].tobytes())


def test_keys_that_fold_to_one_number_stay_apart(tmp_path):
    keys = np.array([(9, 0), (6, 1), (3, 2), (0, 3)], "<u8").view("u1")
    write_shard(tmp_path, ".h5", keys[:3], {"x": VALUES[:3]})
    assert Store(tmp_path).find(keys[::-1]).tolist() == [-1, 2, 1, 0]


def test_plain_libraries_read_shards(tmp_path):
    with h5py.File(write_shard(tmp_path, ".h5", KEYS, {"x": VALUES}).name) as file:
        assert np.array_equal(file["x"], VALUES)
        assert np.array_equal(file["key"], KEYS)
    group = zarr.open_group(write_shard(tmp_path, ".zarr", KEYS, {"x": VALUES}).name, mode="r")
    assert np.array_equal(group["x"][:], VALUES)


@both
def test_a_task_that_runs_twice_leaves_one_shard(tmp_path, suffix):
    names = {write_shard(tmp_path, suffix, KEYS, {"x": VALUES}).name for _ in range(2)}
    assert os.listdir(tmp_path) == list(names)


@both
@pytest.mark.parametrize("harm", [flip_a_bit, lambda path: os.truncate(path, 100), remove])
def test_damage_is_never_read(tmp_path, suffix, harm):
    name = write_shard(tmp_path, suffix, KEYS, {"x": VALUES}).name
    opened_before = Store(tmp_path).rows(KEYS)
    harm(largest_file(tmp_path / name))
    with pytest.raises(SameviewError, match=name):
        opened_before.read("x", np.arange(8))
    store = Store(tmp_path)
    assert store.damaged + store.missing == [name]
    assert (store.find(KEYS) == -1).all()


@both
def test_damage_that_keeps_size_and_time_is_caught_on_reading(tmp_path, suffix):
    name = write_shard(tmp_path, suffix, KEYS, {"x": VALUES}).name
    os.utime(path := largest_file(tmp_path / name), (1, 1))
    Store(tmp_path)
    flip_a_bit(path)
    os.utime(path, (1, 1))
    with pytest.raises(SameviewError, match="damaged"):
        Store(tmp_path).rows(KEYS).read("x", np.arange(8))
    assert Store(tmp_path).damaged == [name]


def test_a_damaged_index_loses_nothing(tmp_path):
    write_shard(tmp_path, ".h5", KEYS, {"x": VALUES})
    Store(tmp_path)
    flip_a_bit(tmp_path / "index.npz")
    assert np.array_equal(Store(tmp_path).rows(KEYS).read("x", np.arange(8)), VALUES)


@both
def test_a_newer_format_is_refused_and_kept(tmp_path, suffix, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(shards, "FORMAT", 2)
        name = write_shard(tmp_path, suffix, KEYS, {"x": VALUES}).name
    with pytest.raises(SameviewError, match="Upgrade sameview"):
        Store(tmp_path)
    assert (tmp_path / name).exists()


@pytest.mark.filterwarnings("error")
def test_what_a_file_manager_leaves_in_a_shard_is_ignored(tmp_path):
    shard = tmp_path / write_shard(tmp_path, ".zarr", KEYS, {"x": VALUES}).name
    for junk in (".DS_Store", "._zarr.json", "x/._c.0.0", "x/Thumbs.db", ".AppleDouble/zarr.json", "@eaDir/x/c.0"):
        (shard / junk).parent.mkdir(parents=True, exist_ok=True)
        (shard / junk).write_bytes(b"junk")
    assert np.array_equal(Store(tmp_path, thorough=True).rows(KEYS).read("x", np.arange(8)), VALUES)


def test_no_flipped_bit_changes_the_arrays_that_are_read():
    path, written = Path("saved.npz"), {"small": np.arange(3), "large": np.full(3000, 7, "u2")}
    write_arrays(path, "about", **written)
    whole = path.read_bytes()
    values = whole.index(written["large"].tobytes())
    for place in [*range(values + 1), *range(values + written["large"].nbytes, len(whole))]:
        for bit in (1, 8, 64):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            if found := read_arrays(path):  # the bit was one that means nothing
                np.testing.assert_equal(found, ("about", written))


def test_embeddings_with_a_damaged_header_are_refused(tmp_path):
    np.savez(path := tmp_path / "tool.npz", paths=["a.jpg"] * 4000, embeddings=np.ones((4000, 8)))
    path.write_bytes(path.read_bytes().replace(b"(4000, 8)", b"(4000, 8("))
    with pytest.raises(SameviewError, match="must hold `paths`"):
        read_embeddings(path)
