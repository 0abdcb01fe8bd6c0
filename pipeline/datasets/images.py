"""Finding image files, and decoding any of them to upright 8-bit RGB."""

import hashlib
import io
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from pipeline.errors import SameviewError, listing, log

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray

# Pillow's decoders that we trust with any file, and their files' names.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "AVIF": (".avif",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pnm"),
    "JPEG2000": (".jp2", ".j2k"),
    "QOI": (".qoi",),
    "TGA": (".tga",),
}
UNDECODED = (".heic", ".heif", ".jxl")  # images all the same, so each is named and counted when it fails
SUFFIXES = (*(suffix for suffixes in FORMATS.values() for suffix in suffixes), *UNDECODED)
DEEP_SUFFIXES = (*FORMATS["PNG"], *FORMATS["TIFF"])  # files that may have more than 8 bits a sample
DECODER_ERRORS = (OSError, ValueError, SyntaxError, TypeError, IndexError, RuntimeError, EOFError)
SENSOR_BITS = (8, 10, 12, 16)
NEAR_BLACK = 16  # of 255: the brightest that 12-bit data gets if it is taken for 16-bit
OVERSHOOT = 0.25  # of the range: how far resizing or sharpening may push floats past its ends
MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 256 * 2**20
THUMBNAIL = 64
LUMA = np.array([0.299, 0.587, 0.114], "f4")  # the shares of red, green and blue in brightness


class Unreadable(SameviewError):
    def __init__(self, name: object, reason: str) -> None:
        super().__init__(name, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot use {self.args[0]}: {self.reason}. Give a whole JPEG, PNG or WebP image."


def is_junk(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_folder(entry: os.DirEntry[str]) -> bool:
    """False for a link that is broken or leads to itself, where `entry.is_dir()` may raise."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _files(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    for entry in () if real in above else os.scandir(folder):
        if not is_junk(entry.name):
            yield from _files(entry.path, above | {real}) if is_folder(entry) else [entry.path]


def image_files(root: Path) -> list[str]:
    """Every image below a folder, sorted. Links are followed, but not in circles. Other files are counted."""
    images, others = [], defaultdict(list)
    for path in sorted(_files(os.path.abspath(root))):
        if path.lower().endswith(SUFFIXES):
            images.append(path)
        else:
            others[os.path.splitext(path)[1].lower()].append(path)
    if others:
        kinds = [paths[0] + (f" and {len(paths) - 1:,} like it" if paths[1:] else "") for paths in others.values()]
        log.info("Passed over files that are not named as images:%s", listing(kinds))
    return images


def media_type(data: bytes) -> str:
    """What a file's first bytes say that it is, such as "video/mp4". For messages."""
    import chardet

    return chardet.detect(data, max_bytes=4096)["mime_type"] or "unknown"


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
    except ValueError:  # a null byte, say
        raise Unreadable(path, "no file can have that name") from None
    if not data:
        raise Unreadable(path, "the file is empty")
    return data


def digest(data: bytes) -> str:
    """An image's identity in the cache: the first 16 bytes of its file's SHA-256.

    A dim file's is marked, because caches may hold its features as a near-black picture under the plain one.
    """
    sha = hashlib.sha256(data)
    if _is_dim_file(data):
        sha.update(b"rescaled")
    return sha.hexdigest()[:32]


def _is_dim_file(data: bytes) -> bool:
    deep_png = data.startswith(b"\x89PNG") and data[24:25] == b"\x10"  # the header's bit depth
    if not deep_png and not data.startswith((b"II", b"MM")):  # TIFF
        return False
    try:
        image = Image.open(io.BytesIO(data), formats=("PNG", "TIFF"))
        return image.width * image.height <= MAX_PIXELS and _is_dim(image)
    except (*DECODER_ERRORS, Image.DecompressionBombError):
        return False


def _is_dim(image: Image.Image) -> bool:
    """Whether an image, not yet loaded, has samples of over 8 bits and uses only the bottom of their range."""
    if image.mode == "F":
        return bool(1 < np.asarray(image).max() < NEAR_BLACK)
    if image.mode.startswith("I"):
        return bool(np.asarray(image).max() < NEAR_BLACK * 256)
    deep_colour = image.format in ("PNG", "TIFF") and ";16" in str(getattr(image, "tile", ""))
    return deep_colour and bool(np.asarray(image.convert("RGB")).max() < NEAR_BLACK)


def _deep_colour(image: Image.Image, data: bytes) -> Image.Image:
    """A 16-bit colour file's picture. Pillow keeps only each sample's high byte, so FFmpeg reads it."""
    import av

    codec: Any = av.CodecContext.create(str(image.format).lower(), "r")
    frame = (codec.decode(av.Packet(data)) or codec.decode())[0]
    picture = _from_array(frame.to_ndarray(format="rgb48le"))
    picture.getexif()[Tag.Orientation] = Image.open(io.BytesIO(data)).getexif().get(Tag.Orientation, 1)
    return picture


def _as_array(source: Any) -> np.ndarray:
    """(height, width) or (height, width, 3 or 4) numbers, from an array, a tensor or nested lists."""
    if hasattr(source, "detach") and hasattr(source, "cpu"):  # a torch tensor, on any device
        source = source.detach().cpu()
        source = source.float() if source.is_floating_point() else source
    array = np.asarray(source)
    if array.dtype.kind not in "biuf" or not array.ndim:
        what = "None" if source is None else f"of type {type(source).__name__}"
        raise Unreadable("the array", f"it is {what}, not a path, a PIL image or an array of numbers")
    if not array.size:
        raise Unreadable("the array", f"it is empty: its shape is {array.shape}")
    if array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4)):
        return array
    if array.ndim == 3 and array.shape[2] == 1:
        return array[..., 0]
    channels_first = array.ndim == 3 and array.shape[0] in (1, 3, 4)
    expected = "with channels first; put them last" if channels_first else "not (height, width) or (height, width, 3)"
    raise Unreadable("the array", f"its shape is {array.shape}, {expected}")


def _white(array: np.ndarray) -> int:
    """The value that stands for white, which the type alone does not tell."""
    low, high = float(array.min()), float(array.max())
    if array.dtype.kind == "u" and array.itemsize == 2:
        return next(2**bits - 1 for bits in SENSOR_BITS if high < 2**bits)
    slack = OVERSHOOT if array.dtype.kind == "f" else 0
    white = 1 if array.dtype.kind in "fb" and high <= 1 + slack else 255
    between_scales = white == 255 and slack and high < NEAR_BLACK and (array % 1).any()
    if between_scales or not -slack * white <= low <= high <= (1 + slack) * white:
        expected = "from 0 to 255, from 0.0 to 1.0, or uint16"
        raise Unreadable("the array", f"its values run from {low:g} to {high:g}, and must be {expected}")
    return white


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8:
        scale = 255 / _white(array)
        array = (array.astype(np.float32) * scale).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(array)


def _open(source: Any) -> Image.Image:
    if isinstance(source, bytes):
        return Image.open(io.BytesIO(source), formats=tuple(FORMATS))
    return source if isinstance(source, Image.Image) else _from_array(_as_array(source))


def _upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to white
        image = _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16))
    elif image.mode == "F":
        image = _from_array(np.asarray(image))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def decode(source: ImageLike | bytes, name: object = "the image", least_side: int | None = None) -> Image.Image:
    """Upright 8-bit RGB. Whatever cannot become that raises `Unreadable`, with the cause.

    With `least_side`, a large JPEG file is decoded at a fraction of its size, but no smaller than that.
    """
    if isinstance(source, str | os.PathLike):
        source, name = read_bytes(source), source
    too_large = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = _open(source)
        if not image.width * image.height:
            raise Unreadable(name, f"it is empty: {image.width} by {image.height} pixels")
        if image.width * image.height > MAX_PIXELS:
            raise Unreadable(name, too_large)
        if least_side and isinstance(source, bytes):
            image.draft(None, (least_side, least_side))
        if image.mode in ("RGB", "RGBA") and _is_dim(image):
            if not isinstance(source, bytes):
                raise Unreadable(name, "Pillow drops the low bits of its 16-bit colour; pass the file's path")
            image = _deep_colour(image, source)
        return _upright_rgb(image)
    except Unreadable as error:
        reason = error.reason
    except Image.DecompressionBombError:
        reason = too_large
    except UnidentifiedImageError:
        kind = media_type(source) if isinstance(source, bytes) else ""
        is_media = kind.startswith(("image/", "video/"))
        reason = f"it is not an image that Pillow can read ({kind})" if is_media else "it is not an image"
    except DECODER_ERRORS as error:
        reason = f"it is truncated or damaged ({error})"
    raise Unreadable(name, reason)


def fitted(crop: Image.Image, side: int) -> Image.Image:
    """With its longer side at that length. A sliver keeps a pixel, where Pillow's `thumbnail` leaves none."""
    width, height = (max(round(length * side / max(crop.size)), 1) for length in crop.size)
    return crop.resize((width, height), Image.Resampling.BICUBIC)


def square(image: Image.Image, side: int) -> np.ndarray:
    """The whole image stretched to a square, as the networks and the thumbnail see it."""
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3))
