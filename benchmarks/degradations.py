"""Simulated second cameras, for tests of accuracy. They share no code with the augmentation that a head trains on."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from pipeline.datasets.images import decode

SCENE = 320


def _jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return decode(buffer.getvalue())


def _misframed(image: Image.Image, rng: Generator) -> Image.Image:
    (left, top), (right, bottom) = rng.uniform(0, 0.14, (2, 2)) * image.size
    return image.crop((left, top, image.width - right, image.height - bottom))


def mild(image: Image.Image, number: int, rng: Generator) -> Image.Image:
    """By turns: blurred, darkened, noisy, compressed or misframed."""
    pixels = np.asarray(image)
    ways = [
        lambda: image.filter(ImageFilter.GaussianBlur(min(image.size) / 90)),
        lambda: decode((pixels / 255) ** 1.3 * [0.75, 0.7, 0.62]),
        lambda: decode((pixels + rng.normal(0, 14, pixels.shape)).clip(0, 255)),
        lambda: _jpeg(image, 12),
        lambda: _misframed(image, rng),
    ]
    return ways[number % len(ways)]()


def harsh(image: Image.Image, rng: Generator) -> Image.Image:
    """40 to 80 pixels wide, half in shadow, with a colour cast and heavy JPEG."""
    width = int(rng.integers(40, 81))
    height = round(image.height * width / image.width)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), float)
    (y, x), angle = np.indices((height, width)), rng.uniform(0, 2 * np.pi)
    pixels[(x / width - 0.5) * np.cos(angle) + (y / height - 0.5) * np.sin(angle) > 0] *= rng.uniform(0.35, 0.55)
    pixels *= rng.uniform(0.75, 1.25, 3)
    return _jpeg(Image.fromarray(pixels.clip(0, 255).astype("u1")), int(rng.integers(10, 26)))


def scene(image: Image.Image) -> Image.Image:
    """A background: the top left of a crop, with its road, its roadside and a part of its vehicle."""
    return image.crop((0, 0, image.width // 2, image.height // 2)).resize((SCENE, SCENE))


def loose(image: Image.Image, background: Image.Image, rng: Generator) -> Image.Image:
    """The crop over 50 to 65% of the background's width and height, near its centre, with a sensor's noise."""
    side = round(SCENE * rng.uniform(0.5, 0.65))
    left, top = ((SCENE - side) * rng.uniform(0.35, 0.65, 2)).astype(int).tolist()
    frame = background.copy()
    frame.paste(image.resize((side, side)), (left, top))
    return Image.fromarray(rng.normal(np.asarray(frame), 2).clip(0, 255).astype("u1"))
