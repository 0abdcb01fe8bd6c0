"""A small labelled sample of drawn vehicles: look-alikes that differ in details, seen by two cameras."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from pipeline.datasets.layouts import SYNTHETIC_MARK
from pipeline.storage.files import write_bytes

SIDE = 256
COLOURS = {"white": (225, 225, 220), "red": (175, 40, 40), "blue": (45, 80, 165)}
# The roof's half width and top, and the top of the body's lower part. Trucks make the hard test.
SHAPES = {"sedan": (58, 62, 118), "suv": (72, 36, 108), "truck": (94, 16, 30)}


def draw_vehicle(kind: str, colour: str, rng: np.random.Generator) -> Image.Image:
    """The rear of a vehicle. Only its plate and its marks tell it from another of its type and colour."""
    image = Image.new("RGBA", (SIDE, SIDE))
    draw, (roof, top, waist) = ImageDraw.Draw(image), SHAPES[kind]
    for left in (40, 184):
        draw.rounded_rectangle((left, 190, left + 32, 240), 8, (22, 22, 24))
    draw.polygon([(128 - roof, top), (128 + roof, top), (220, waist + 8), (36, waist + 8)], COLOURS[colour])
    draw.rounded_rectangle((30, waist, 226, 214), 14, COLOURS[colour])
    if kind != "truck":
        draw.polygon([(136 - roof, top + 9), (120 + roof, top + 9), (202, waist - 4), (54, waist - 4)], (38, 48, 58))
    draw.rectangle((32, 196, 224, 214), (55, 55, 58))
    for left in (36, 190):
        draw.rounded_rectangle((left, 150, left + 30, 166), 5, (235, 70, 40), (70, 15, 15), 2)
    for _ in range(7):
        corner, size = rng.uniform((60, top + 14), (172, 150)), rng.uniform(8, 26, 2)
        mark = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        mark((*corner, *(corner + size)), tuple(rng.integers(0, 256, 3).tolist()))
    draw.rectangle((88, 172, 168, 194), (245, 240, 200), (0, 0, 0))
    draw.text((128, 183), "".join(rng.choice(list("ABEHKMRSTX2345679"), 6)), (0, 0, 0), anchor="mm", font_size=19)
    return image


def photograph(vehicle: Image.Image, camera: int, rng: np.random.Generator) -> bytes:
    road = Image.fromarray(rng.normal(115, 7, (12, 12)).astype("u1")).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    corners = np.array([(0, 0), (0, SIDE), (SIDE, SIDE), (SIDE, 0)]) + rng.uniform(-12, 12, (4, 2))
    corners += np.array([(14, 0), (-14, 8), (-14, -8), (14, 0)]) * (-1) ** camera
    seen = vehicle.transform((SIDE, SIDE), Image.Transform.QUAD, corners.ravel().tolist(), Image.Resampling.BILINEAR)
    side = int(rng.integers(110, 170))
    image = Image.alpha_composite(road.convert("RGBA"), seen).convert("RGB").resize((side, side))
    light = rng.uniform(0.8, 1.1) * np.array([1.04, 1, 0.94]) ** (-1) ** camera
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(0.4 * camera)))
    pixels = blurred * light + rng.normal(0, 3, (side, side, 3))
    Image.fromarray(pixels.clip(0, 255).astype("u1")).save(buffer := io.BytesIO(), "JPEG", quality=88)
    return buffer.getvalue()


def draw_sample(folder: Path, vehicles: int, seed: int = 0) -> None:
    """Writes two images of each vehicle and a manifest. A fifth of the vehicles are trucks."""
    rows = ["path,vehicle,camera,type,color"]
    for number in range(vehicles):
        rng = np.random.default_rng([seed, number])
        kind, colour = ("sedan", "suv", "sedan", "suv", "truck")[number % 5], list(COLOURS)[number % len(COLOURS)]
        vehicle = draw_vehicle(kind, colour, rng)
        for camera in (1, 2):
            name = f"camera{camera}/{kind}_{number:04}.jpg"
            write_bytes(folder / name, photograph(vehicle, camera, rng))
            rows.append(f"{name},{number:04},{camera},{kind},{colour}")
    write_bytes(folder / SYNTHETIC_MARK, b"Drawn by sameview. Figures on these images say nothing of real accuracy.\n")
    write_bytes(folder / "manifest.csv", "\n".join([*rows, ""]).encode())
