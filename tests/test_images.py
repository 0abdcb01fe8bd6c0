import hashlib
import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.cache import digests as memo
from pipeline.datasets.images import Unreadable, decode, digest, image_files
from pipeline.storage.files import write_arrays
from pipeline.storage.store import image_keys
from tests.helpers import picture

RGB = np.random.default_rng(0).integers(0, 6, (12, 20, 3), "u1") * 51  # colours that a palette holds exactly
GREY = RGB[..., 0]


def saved(image, form="PNG", **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (saved(Image.fromarray(GREY)), GREY[..., None]),
        (saved(Image.fromarray(GREY.astype("u2") * 257)), GREY[..., None]),
        (saved(Image.fromarray(GREY.astype("u2") * 257), "TIFF"), GREY[..., None]),
        (saved(Image.fromarray(RGB).convert("P", dither=Image.Dither.NONE)), RGB),
        (saved(Image.fromarray(RGB).convert("RGBA")), RGB),
        (saved(Image.fromarray(RGB).convert("CMYK"), "TIFF"), RGB),
        (saved(Image.fromarray(RGB), "WEBP", lossless=True), RGB),
        (RGB / 255, RGB),
        (RGB.astype("u2") * 257, RGB),
        (GREY, GREY[..., None]),
    ],
    ids=["grey", "16-bit", "16-bit tiff", "palette", "alpha", "cmyk", "webp", "floats", "uint16", "grey array"],
)
def test_every_form_is_its_rgb_picture(source, expected):
    assert np.array_equal(decode(source), np.broadcast_to(expected, RGB.shape))


def test_exif_rotation():
    exif = Image.Exif()
    exif[274] = 6
    data = saved(Image.fromarray(np.rot90(RGB)), exif=exif)
    assert np.array_equal(decode(data), RGB)
    assert np.array_equal(decode(Image.open(io.BytesIO(data))), RGB)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (b"<html>", "not an image"),
        (saved(Image.fromarray(RGB), "JPEG")[:-40], "truncated"),
        (RGB.transpose(2, 0, 1), "shape"),
        (RGB - 128.0, "values"),
        (RGB * np.nan, "values"),
        ("absent.jpg", "no such file"),
        (None, "it is None"),
        ({"image": RGB}, "of type dict"),
        (RGB[:0], "empty"),
        (Image.new("RGB", (0, 5)), "empty"),
        (RGB / 100, "values run from 0 to 2.55"),
    ],
    ids=[
        "text",
        "truncated",
        "channels first",
        "negative",
        "nan",
        "missing",
        "none",
        "dict",
        "empty",
        "empty PIL",
        "neither scale",
    ],
)
def test_unreadable(source, reason):
    with pytest.raises(Unreadable, match=reason):
        decode(source)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 12_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = bytearray(saved(Image.fromarray(RGB)))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(Unreadable, match="80 megapixels"):
        decode(bytes(data))


def colour_png(samples):
    """A 16-bit RGB file, which Pillow cannot write."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


def plain_digest(data):
    return hashlib.sha256(data).hexdigest()[:32]


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_sensor_data_in_16_bits(bits):
    samples = (RGB * ((2**bits - 1) / 255)).round().astype("u2")
    grey = Image.fromarray(samples[..., 0])
    assert np.array_equal(decode(samples), RGB)
    for data, expected in (
        (saved(grey), GREY[..., None]),
        (saved(grey, "TIFF"), GREY[..., None]),
        (colour_png(samples), RGB),
    ):
        assert np.array_equal(decode(data), np.broadcast_to(expected, RGB.shape))
        assert (digest(data) == plain_digest(data)) == (bits == 16)


def test_a_dim_file_does_not_take_its_digest_from_an_older_memo():
    """Under that digest, a cache holds the features of a near-black picture."""
    Image.fromarray(GREY.astype("u2") * 4).save("dim.png")
    data, info = Path("dim.png").read_bytes(), os.stat("dim.png")
    stamp = plain_digest(f"dim.png {info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}".encode())
    write_arrays(Path("old", memo.MEMO), None, stamps=image_keys([stamp]), digests=image_keys([plain_digest(data)]))
    assert memo.digests(["dim.png"], Path("old"))[0]["dim.png"] == digest(data) != plain_digest(data)


@pytest.mark.parametrize("white", [1, 255])
def test_floats_a_little_out_of_range(white):
    overshot = np.select([RGB == 255, RGB == 0], [1.06, -0.03], RGB / 255).astype("f4") * white
    assert np.array_equal(decode(overshot), RGB)
    assert np.array_equal(np.asarray(decode(saved(Image.fromarray(overshot[..., 0]), "TIFF")))[..., 0], GREY)


def test_tensors():
    import torch

    tensor = torch.tensor(RGB / 255, requires_grad=True)
    assert np.array_equal(decode(tensor), RGB)
    assert np.abs(np.asarray(decode(tensor.bfloat16()), int) - RGB).max() <= 1
    with pytest.raises(Unreadable, match="channels first"):
        decode(tensor.permute(2, 0, 1))


def test_a_link_to_itself_is_left_out_as_a_broken_one_is():
    picture("set/a.jpg")
    for name, target in {"loop.jpg": "loop.jpg", "loop": "loop", "broken.jpg": "gone", "again": "."}.items():
        os.symlink(target, f"set/{name}")
    found, failed = memo.digests(image_files(Path("set")), Path("cache"))
    assert [Path(path).name for path in (*found, *failed)] == ["a.jpg", "broken.jpg", "loop.jpg"]
