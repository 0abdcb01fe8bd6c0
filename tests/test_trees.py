"""Folders of images with no label files."""

import os
from pathlib import Path

import pytest
from PIL import Image

from pipeline.cache.indexing import index_dataset
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.pair_lists import read_labelled_pairs
from pipeline.errors import SameviewError
from tests.helpers import ok, picture


def read(names, levels=""):
    """Reading a layout opens no image, so the files are empty."""
    for name in names:
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).touch()
    return read_dataset(Path("set"), levels.split(",") if levels else ())


def described(dataset, name):
    """An image's labels that are not empty, or None if it is left out."""
    path = os.path.abspath(f"set/{name}")
    if path in dataset.left_out:
        return None
    return " ".join(filter(None, next(record for record in dataset.records if record.path == path).labels))


READ = {
    "splits": ("", {"train/1/a.jpg": "1 train", "valid/2/a.jpg": "2 val", "test/3/a.jpg": "3 easy"}),
    "longer names": (
        "",
        {"Training Set/1/a.jpg": "1 train", "validation/2/a.jpg": "2 val", "testData/3/a.jpg": "3 easy"},
    ),
    "queries": ("", {"train/1/a.jpg": "1 train", "query/2/a.jpg": "2 easy", "gallery/2/b.jpg": "2 easy"}),
    "nested": ("", {"train/1/a.jpg": "1 train", "test/query/2/a.jpg": "2 easy", "test/gallery/2/b.jpg": "2 easy"}),
    "wrapped": ("", {"x/y/train/images/1/a.jpg": "1 train", "x/y/test/images/2/a.jpg": "2 easy", "cover.jpg": None}),
    "beside splits": ("", {"train/1/a.jpg": "1 train", "test/2/a.jpg": "2 easy", "extra/3/a.jpg": None}),
    "VeRi's folders": ("", {"image_train/1/a.jpg": "1 train", "image_test/2/a.jpg": "2 easy"}),
    "one folder each": ("", {"1/images/a.jpg": "1", "2/images/a.jpg": "2"}),
    "vehicles named test": ("", {f"test_{n}/a.jpg": f"test_{n}" for n in range(6)}),
    "names of frames": ("", {"a/frame_1_cam1.jpg": "a", "a/frame_2_cam1.jpg": "a", "b/frame_3_cam1.jpg": "b"}),
    "names by camera": ("", {"north/car_1_cam1.jpg": "car_1 cam1 car", "south/car_1_cam2.jpg": "car_1 cam2 car"}),
    "market": (
        "",
        {
            "bounding_box_train/0001_c1s1_000151_00.jpg": "0001 c1 train",
            "bounding_box_test/0002_c3s1_000151_00.jpg": "0002 c3 easy",
            "query/0002_c2s1_000151_00.jpg": "0002 c2 easy",
            "bounding_box_test/-1_c1s1_000001_00.jpg": None,
            "bounding_box_test/0000_c1s1_000001_00.jpg": None,
        },
    ),
    "tracker": ("group,type,vehicle", {"v1/car/1/a.jpg": "v1/1 car", "v2/bus/1/a.jpg": "v2/1 bus", "v2/a.jpg": None}),
    "camera first": ("Camera, vehicle", {"x/n/1/a.jpg": "1 n", "x/s/1/a.jpg": "1 s"}),
    "camera last": ("vehicle,camera", {"1/n/a.jpg": "1 n", "1/s/a.jpg": "1 s", "1/b.jpg": "1"}),
    "tracks of cameras": ("camera+group,vehicle", {"n/1/a.jpg": "n/1 n", "s/1/a.jpg": "s/1 s"}),
    "tracks of vehicles": ("vehicle,group", {"1/t1/a.jpg": "1", "1/t2/a.jpg": "1"}),
    "renumbered": ("split+group,vehicle", {"train/1/a.jpg": "train/1 train", "test/1/a.jpg": "test/1 easy"}),
    "pooled": ("skip,vehicle", {"train/1/a.jpg": "1", "test/1/a.jpg": "1"}),
    "mixed depths": ("vehicle", {"1/a.jpg": "1", "1/more/b.jpg": "1", "2/a.jpg": "2"}),
    "splits of names": ("split", {"train/car_1_cam1.jpg": "car_1 cam1 car train", "x/car_2_cam1.jpg": None}),
}
TWO_WAYS = "(?s)two ways.*--levels"
REFUSED = {
    "tracker": ("", "v1/car/1/a.jpg v1/car/2/a.jpg v2/car/1/a.jpg", TWO_WAYS),
    "camera and track": ("", "n/1/a.jpg n/2/a.jpg s/3/a.jpg", TWO_WAYS),
    "below splits": ("", "train/n/1/a.jpg train/n/2/a.jpg test/s/3/a.jpg", TWO_WAYS),
    "mixed depths": ("", "1/a.jpg 1/more/b.jpg 2/a.jpg", TWO_WAYS),
    "classes": ("", "car/a.jpg truck/a.jpg", TWO_WAYS),
    "names against folders": ("", "a/frame_1_cam1.jpg b/frame_1_cam1.jpg", TWO_WAYS),
    "renumbered": ("", "train/1/a.jpg test/1/a.jpg", "(?s)two splits.*numbers its vehicles anew"),
    "renumbered tests": ("", "test_a/1/a.jpg test_b/1/a.jpg", "two splits"),
    "trained queries": ("", "train/1/a.jpg query/1/a.jpg", "two splits"),
    "renumbered types": ("type,vehicle", "car/1/a.jpg bus/1/a.jpg", "two types"),
    "splits alone": ("", "train/a.jpg test/a.jpg", "no labelled images"),
    "too few levels": ("group,vehicle", "v1/car/1/a.jpg v2/car/1/a.jpg", "names 2 folder levels.* is 3 down"),
    "too many levels": ("camera,vehicle", "1/a.jpg 2/a.jpg", "names 2 folder levels.* is 1 down"),
    "unknown level": ("track", "1/a.jpg", "has 'track'"),
    "level twice": ("vehicle,vehicle", "1/2/a.jpg", "twice"),
    "no vehicle": ("camera", "1/a.jpg", "no 'vehicle'"),
}


@pytest.mark.parametrize(("levels", "expected"), READ.values(), ids=READ)
def test_read(levels, expected):
    dataset = read(expected, levels)
    assert {name: described(dataset, name) for name in expected} == expected


@pytest.mark.parametrize(("levels", "names", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(levels, names, message):
    with pytest.raises(SameviewError, match=message):
        read(names.split(), levels)


def test_a_query_stays_one_when_its_copy_is_kept():
    picture("set/gallery/1/a.jpg", seed=1), picture("set/query/1/a.jpg", seed=1), picture("set/gallery/1/b.jpg")
    Path("labels.csv").write_text("path,id,split\nset/query/1/a.jpg,1,query\nset/gallery/1/b.jpg,1,gallery\n")
    for data in ("set", "labels.csv"):
        dataset = index_dataset(Path(data), Path("cache"))
        assert [Path(dataset.records[number].path).name for number in dataset.query_numbers()] == ["a.jpg"]


def test_every_file_is_read_or_named():
    for vehicle in range(8):
        for suffix in ("jfif", "avif"):
            picture(f"set/{vehicle}/a.{suffix}")
    Path("set/0/phone.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64))
    Path("set/0/raw.cr2").touch()
    done = ok("pairs", "set")
    assert {Path(row[side]).suffix for row in done.rows for side in ("image0", "image1")} == {".jfif", ".avif"}
    assert "phone.heic: it is not an image that Pillow can read (image/hei" in done.err
    assert "raw.cr2" in done.err


def test_names_that_are_not_utf_8_are_written_and_read_back():
    for number in range(16):
        folder = Path(os.fsdecode(b"set/v\xe9hicule%d" % (number // 2)))
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number).save(folder / f"{number}.png")
    ok("pairs", "set", "--out", "pairs.csv")
    pairs = read_labelled_pairs(Path("pairs.csv"))
    assert len(pairs) == 16
    assert all((Path(p.image0).parent == Path(p.image1).parent) == (p.kind == "positive") for p in pairs)
