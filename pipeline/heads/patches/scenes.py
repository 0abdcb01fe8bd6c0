"""Simulated surroundings and framings of a crop, for training. Images are square, and places are shares of a side."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

BILINEAR = Image.Resampling.BILINEAR


def as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype("u1"))


def _colour(values: np.ndarray) -> tuple[int, ...]:
    return tuple(values.clip(0, 255).astype(int).tolist())


def _any(crops: Sequence[Image.Image], rng: Generator) -> Image.Image:
    return crops[int(rng.integers(len(crops)))]


def _piece(crop: Image.Image, corner: np.ndarray, size: np.ndarray, side: int) -> Image.Image:
    (left, top), (right, bottom) = corner * crop.size, (corner + size).clip(max=1) * crop.size
    return crop.resize((side, side), BILINEAR, (left, top, right, bottom))


def disguise(crops: Sequence[Image.Image], rng: Generator) -> Sequence[Image.Image]:
    """Another vehicle, made from this one's crops: mirrored, or in other colours."""
    if rng.random() < 0.5:
        crops = [crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for crop in crops]
    if rng.random() < 0.4:
        order = rng.permutation(3).tolist()
        crops = [Image.merge("RGB", [crop.getchannel(channel) for channel in order]) for crop in crops]
    return crops


def _drawn_road(side: int, rng: Generator) -> Image.Image:
    """Asphalt with markings, kerbs and verges along one heading, and stains of three sizes."""
    image = Image.new("RGB", (side, side), _colour(rng.uniform(50, 190) + rng.normal(0, 5, 3)))
    draw, heading = ImageDraw.Draw(image), rng.uniform(0, np.pi)
    for _ in range(rng.choice([0, 0, 1, 2, 3, 4, 6])):
        angle = heading + rng.normal(0, 0.15) + np.pi / 2 * (rng.random() < 0.2)
        centre = rng.uniform(0, side, 2)
        reach = side * rng.choice([0.15, 0.3, 2]) * np.array([np.cos(angle), np.sin(angle)])
        if rng.random() < 0.6:  # white or yellow paint
            colour, width = np.array([1, 1, rng.choice([1, 1, 0.4])]) * rng.uniform(190, 255), rng.uniform(0.01, 0.07)
        else:
            colour, width = rng.uniform(20, 200) + rng.normal(0, 20, 3), rng.uniform(0.02, 0.4)
        draw.line([*(centre - reach), *(centre + reach)], _colour(colour), int(side * width) + 1)
    pixels = np.asarray(image.filter(ImageFilter.BoxBlur(rng.uniform(0.3, 1.5))), "f4")
    for grain in (4, 16, side // 2):
        stains = Image.fromarray(rng.standard_normal((grain, grain), "f4")).resize((side, side), BILINEAR)
        pixels = pixels + np.asarray(stains)[..., None] * 10 * rng.random() ** 2
    return as_image(pixels)


def empty_road(crops: Sequence[Image.Image], side: int, rng: Generator) -> Image.Image:
    """A corner of one of the crops, where its vehicle is not, or a drawn road."""
    if rng.random() < 0.6:
        return _drawn_road(side, rng)
    size = rng.uniform(0.08, 0.22, 2)
    return _piece(_any(crops, rng), (1 - size) * rng.integers(0, 2, 2), size, side)


def close_up(crop: Image.Image, side: int, rng: Generator) -> Image.Image:
    """So tight a box that it holds little but the vehicle, or only a part of that."""
    size = rng.uniform(0.4, 0.85, 2)
    return _piece(crop, (1 - size) * rng.uniform(0.2, 0.8, 2), size, side)


def background(crops: Sequence[Image.Image], side: int, rng: Generator) -> Image.Image:
    """For a loose crop: a road, or a piece of other traffic."""
    if rng.random() < 0.55:
        return empty_road(crops, side, rng)
    size = rng.uniform(0.25, 0.75, 2)
    return _piece(_any(crops, rng), (1 - size) * rng.random(2), size, side)


def paste(crop: Image.Image, scene: Image.Image, box: np.ndarray, rng: Generator) -> Image.Image:
    """The crop in a box of the scene (left, top, right, bottom). It mostly fades in, so that no seam gives it away."""
    left, top, right, bottom = (box * scene.width).round().astype(int).tolist()
    size = right - left, bottom - top
    across, down = (np.linspace(-1, 1, length, dtype="f4") ** 4 for length in size)
    fading = (1.15 - across - down[:, None]) / rng.uniform(0.15, 0.8)
    scene = scene.copy()
    scene.paste(crop.resize(size, BILINEAR), (left, top), None if rng.random() < 0.35 else as_image(255 * fading))
    return scene


def reframe(crop: Image.Image, side: int, strength: float, rng: Generator) -> Image.Image:
    """Another box and another view: each corner moves, an edge may be cut off, and the vehicle may turn."""
    corners = np.array([(0, 0), (0, 1), (1, 1), (1, 0)], float)  # anticlockwise from the top left, as Pillow's are
    corners = 0.5 + (corners - 0.5) * rng.uniform(0.88, 1.12) * rng.uniform(0.95, 1.05, 2)
    corners += rng.normal(0, 0.03 * strength, 2) + rng.normal(0, 0.025 * strength, (4, 2))
    if rng.random() < 0.2 * strength:
        angle, centred = rng.normal(0, 0.15), corners - 0.5
        corners = 0.5 + centred @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    if rng.random() < 0.2 * strength:
        axis, far_edge = rng.integers(0, 2, 2)
        corners[(corners[:, axis] > 0.5) == far_edge, axis] += rng.uniform(0.1, 0.35) * (-1 if far_edge else 1)

    # A turn folds the picture along a vertical line, as at a car's corner: one face widens and the other narrows.
    turn, share = strength * (rng.random() < 0.4), rng.uniform(0.3, 0.7)
    fold = corners[[0, 1]] * (1 - share) + corners[[3, 2]] * share + turn * rng.normal(0, [0.07, 0.03])
    corners[[0, 3], 0] += turn * rng.normal(0, 0.06)
    faces = np.concatenate([corners[:2], fold[::-1]]), np.concatenate([fold, corners[2:]])
    halves = (0, 0, int(share * side), side), (int(share * side), 0, side, side)
    margin = crop.width // 4
    padded = Image.fromarray(np.pad(np.asarray(crop), [(margin, margin), (margin, margin), (0, 0)], "edge"))
    mesh = [(half, (face * crop.size + margin).ravel().tolist()) for half, face in zip(halves, faces)]
    return padded.transform((side, side), Image.Transform.MESH, mesh, BILINEAR)


def occlude(image: Image.Image, crops: Sequence[Image.Image], rng: Generator) -> Image.Image:
    """Behind another vehicle, a plain board or a pole."""
    front = _any(crops, rng)
    if rng.random() < 0.4:
        front = Image.new("RGB", (4, 4), _colour(rng.uniform(0, 220) + rng.normal(0, 20, 3)))
    size = rng.uniform(0.25, 0.6, 2)
    corner = rng.uniform(-0.3, 1.3, 2) * (1 - size)
    if rng.random() < 0.25:
        size, corner = np.array([rng.uniform(0.05, 0.15), 1]), np.array([rng.random(), 0])
    width, height, left, top = (np.concatenate([size, corner]) * image.width).astype(int).tolist()
    image = image.copy()
    image.paste(front.resize((width, height), BILINEAR), (left, top))
    return image
