import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from pipeline.datasets.images import Unreadable, decode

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
    ],
    ids=["text", "truncated", "channels first", "negative", "nan", "missing"],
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
