"""Simulated light and poorer cameras, for training. `harshness` runs from 0, a second good camera, to 1."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from pipeline.datasets.images import LUMA
from pipeline.heads.patches.scenes import BILINEAR, as_image


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _tone_table(harshness: float, rng: Generator) -> list[int]:
    """Gamma, exposure, a colour cast and haze, as one table for `Image.point`."""
    levels = (np.arange(256) / 255) ** np.exp(rng.normal(0, 0.1 + 0.25 * harshness))
    gains = np.exp(rng.normal(0, 0.08 + 0.25 * harshness) + rng.normal(0, 0.02 + 0.13 * harshness, 3))
    haze = rng.uniform(0, 0.3 * harshness) * (rng.random() < 0.4)
    table = 255 * (levels * gains[:, None] * (1 - haze) + haze * rng.uniform(0.3, 0.9))
    return table.clip(0, 255).astype(int).ravel().tolist()


def _shadow(x: np.ndarray, y: np.ndarray, rng: Generator) -> np.ndarray:
    """(S, S, 3) gains: a shadow with a straight edge, or the stripes of poles and branches. Shade is blue."""
    angle = rng.uniform(0, 2 * np.pi)
    depth = x * float(np.cos(angle)) + y * float(np.sin(angle)) + rng.uniform(-0.5, 0.5)
    if rng.random() < 0.3:
        depth = np.sin(depth * rng.uniform(3, 9) + np.sin(x * rng.uniform(0, 6)))
    shade = (depth / _log_uniform(rng, 0.01, 0.3)).clip(0, 1)[..., None]
    light = rng.uniform(0.25, 0.7) * np.exp(rng.uniform(0, 0.15) * np.array([-1, 0, 1]))
    return (1 + shade * (light - 1).astype("f4")) * rng.uniform(1, 1.3)


def _glare(x: np.ndarray, y: np.ndarray, rng: Generator) -> np.ndarray:
    across, down = (np.exp(-(((axis - rng.uniform(-0.7, 0.7)) / rng.uniform(0.12, 0.6)) ** 2)) for axis in (x, y))
    return (across * down)[..., None] * rng.uniform(100, 300)


def relight(image: Image.Image, harshness: float, rng: Generator) -> Image.Image:
    x = np.linspace(-1, 1, image.width, dtype="f4")
    pixels = np.asarray(image.point(_tone_table(harshness, rng)), "f4")
    if rng.random() < 0.55 * harshness:
        pixels = pixels * _shadow(x, x[:, None], rng)
    if rng.random() < 0.2 * harshness:
        pixels = pixels + _glare(x, x[:, None], rng)
    grey = (pixels @ LUMA)[..., None]
    if rng.random() < 0.15 * harshness:  # a camera's night mode
        return as_image(grey.repeat(3, 2) * rng.uniform(0.25, 1))
    saturation = float(np.exp(rng.normal(0, 0.1 + 0.2 * harshness)))
    return as_image(grey + (pixels - grey) * saturation)


def _shrunk(image: Image.Image, width: float, rng: Generator) -> Image.Image:
    return image.resize((int(width), int(width * _log_uniform(rng, 0.7, 1.8))), BILINEAR)


def _noisy(pixels: np.ndarray, deviation: float, rng: Generator) -> Image.Image:
    channels = int(rng.choice([1, 3]))
    return as_image(pixels + rng.standard_normal((*pixels.shape[:2], channels), "f4") * deviation)


def record(image: Image.Image, harshness: float, rng: Generator) -> Image.Image:
    """By chance: few pixels, blur, noise and JPEG."""
    full = image.size
    if rng.random() < 0.15 + 0.6 * harshness:
        fewest, most = (15, 26) if rng.random() < 0.08 * harshness else (26, 110)
        image = _shrunk(image, _log_uniform(rng, fewest, most), rng)
    if rng.random() < 0.25 * harshness:
        image = image.filter(ImageFilter.BoxBlur(rng.uniform(0, image.width / 45, 2).tolist()))
    if rng.random() < 0.4 * harshness:
        image = _noisy(np.asarray(image), rng.uniform(2, 16), rng)
    if rng.random() < 0.15 + 0.65 * harshness:
        quality = int(_log_uniform(rng, 40 - 32 * harshness, 80 - 30 * harshness))
        image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        image = Image.open(buffer)
    return image.resize(full, BILINEAR)


def ruin(image: Image.Image, rng: Generator) -> Image.Image:
    """Past telling: a few pixels, or a smear."""
    if rng.random() < 0.65:
        return _shrunk(image, rng.uniform(4, 11), rng).resize(image.size, BILINEAR)
    return image.filter(ImageFilter.GaussianBlur(image.width * rng.uniform(0.06, 0.14)))
