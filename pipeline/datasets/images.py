"""Finding image files, and decoding any of them to upright 8-bit RGB."""

import hashlib
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from pipeline.errors import SameviewError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 256 * 2**20
THUMBNAIL = 64


class Unreadable(SameviewError):
    def __init__(self, name: object, reason: str) -> None:
        super().__init__(name, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot use {self.args[0]}: {self.reason}. Give a whole JPEG, PNG or WebP image."


def is_junk(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def image_files(root: Path) -> list[str]:
    """Every image below a folder, sorted. Links are followed, but not in circles."""

    def walk(folder: str, above: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(folder)
        for entry in () if real in above else os.scandir(folder):
            if is_junk(entry.name):
                continue
            if entry.is_dir():
                yield from walk(entry.path, above | {real})
            elif entry.name.lower().endswith(SUFFIXES):
                yield entry.path

    return sorted(walk(os.path.abspath(root), frozenset()))


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        info = os.stat(path)
        if not stat.S_ISREG(info.st_mode):
            raise Unreadable(path, "it is not a file")
        if info.st_size > MAX_IMAGE_BYTES:
            raise Unreadable(path, f"it is over the limit of {MAX_IMAGE_BYTES >> 20} MiB")
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise Unreadable(path, str(error.strerror).lower()) from None
    if not data:
        raise Unreadable(path, "the file is empty")
    return data


def digest(data: bytes) -> str:
    """An image's identity in the cache: the first 16 bytes of its file's SHA-256."""
    return hashlib.sha256(data).hexdigest()[:32]


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise Unreadable("the array", f"its shape is {array.shape}, not (height, width) or (height, width, 3)")
    top = 65535 if array.dtype.kind == "u" and array.itemsize == 2 else 255
    if array.dtype.kind in "fb" and array.max() <= 1:
        top = 1
    if not (array.min() >= 0 and array.max() <= top):
        raise Unreadable("the array", "its values are not from 0 to 255, from 0.0 to 1.0, or uint16")
    if array.dtype != np.uint8:
        array = (array.astype(np.float32) * (255 / top)).round().astype(np.uint8)
    return Image.fromarray(array)


def decode(source: ImageLike | bytes, name: object = "the image") -> Image.Image:
    if isinstance(source, str | os.PathLike):
        source, name = read_bytes(source), source
    too_large = Unreadable(name, f"it is over the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        if isinstance(source, bytes):
            image: Image.Image = Image.open(io.BytesIO(source), formats=FORMATS)
        else:
            image = source if isinstance(source, Image.Image) else _from_array(np.asarray(source))
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to white
            image = _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16))
        elif image.mode == "F":
            image = _from_array(np.asarray(image))
        elif image.mode == "P":
            image = image.convert("RGBA")
        return image if image.mode == "RGB" else image.convert("RGB")
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise Unreadable(name, "it is not an image") from None
    except (OSError, ValueError, SyntaxError, TypeError) as error:
        raise Unreadable(name, f"it is truncated or damaged ({error})") from None


def square(image: Image.Image, side: int) -> np.ndarray:
    """The whole image stretched to a square, as the networks and the thumbnail see it."""
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3))
