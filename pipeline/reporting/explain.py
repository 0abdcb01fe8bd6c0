"""One picture of a verdict: the matches, and the places that still disagree once the crops are aligned."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from pipeline.datasets.images import fitted
from pipeline.datasets.names import legible
from pipeline.heads.base import Explanation

SIDE, MARGIN, LINE = 380, 16, 24
WIDTH = 2 * SIDE + 3 * MARGIN
MOST_MATCHES = 40
FITS, STRAYS, GREY = (0, 200, 255), (255, 200, 0), (90, 90, 90)
MARKED = 0.5  # the disagreement above which a place is marked
STRIPE = 3  # pixels


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, since Pillow's own has no accents."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def _write(canvas: Image.Image, at: tuple[int, int], text: str, size: int, room: int, colour: object = "black") -> None:
    """One line. What has no room is cut from its start, since a path's end tells most."""
    font = _font(size)
    text = " ".join(legible(text).splitlines())[-400:]
    while font.getlength(text) > room:
        text = "..." + text[4:]
    ImageDraw.Draw(canvas).text(at, text, colour, font)  # type: ignore[arg-type]


def _pixels(points: np.ndarray, crop: Image.Image) -> np.ndarray:
    return (points + 1) / 2 * crop.size


def _marked(crop: Image.Image, disagreement: np.ndarray, box: np.ndarray) -> Image.Image:
    """Hatches and outlines the places that disagree, in both black and yellow, so that they show on any paint."""
    (left, top), (right, bottom) = _pixels(box, crop).round().astype(int).tolist()
    size = max(right - left, 1), max(bottom - top, 1)
    smooth = np.asarray(Image.fromarray(disagreement.astype("f4")).resize(size, Image.Resampling.BICUBIC))
    region = Image.new("L", crop.size)
    region.paste(Image.fromarray(smooth > MARKED), (left, top))
    inside, shrunk, grown = (
        np.asarray(image) > 0
        for image in (region, region.filter(ImageFilter.MinFilter(5)), region.filter(ImageFilter.MaxFilter(5)))
    )
    stripe = np.indices(inside.shape).sum(0) // STRIPE % 5
    pixels = np.array(crop)
    pixels[inside & ((stripe == 0) | ~shrunk)] = STRAYS
    pixels[(shrunk & (stripe == 1)) | (grown & ~inside)] = 0
    marked = Image.fromarray(pixels)
    if size != crop.size:
        ImageDraw.Draw(marked).rectangle((left, top, right, bottom), outline=FITS, width=2)
    return marked


def _draw_matches(canvas: Image.Image, ends: Sequence[np.ndarray], fitting: np.ndarray) -> None:
    draw = ImageDraw.Draw(canvas)
    for start, end, fits in zip(ends[0].tolist(), ends[1].tolist(), fitting[:MOST_MATCHES]):
        colour = FITS if fits else STRAYS
        draw.line([*start, *end], colour)
        draw.circle(start, 2.5, colour)
        draw.circle(end, 2.5, colour)


def picture(
    crops: Sequence[Image.Image], names: Sequence[str], explanation: Explanation | None, headline: str, model: str
) -> Image.Image:
    """The two crops under their names. With an explanation, they get their matches, and again their disagreement."""
    crops = [fitted(crop, SIDE) for crop in crops]
    height, room = max(crop.height for crop in crops), WIDTH - 2 * MARGIN
    upper = MARGIN + 4 * LINE
    lower = upper + height + MARGIN + LINE
    canvas = Image.new("RGB", (WIDTH, (lower if explanation else upper) + height + MARGIN), "white")
    _write(canvas, (MARGIN, MARGIN - 4), headline, 20 if len(headline) < 65 else 13, room)
    _write(canvas, (MARGIN, MARGIN + LINE), f"Model: {model}", 13, room, GREY)

    ends = []
    for side, (crop, name) in enumerate(zip(crops, names)):
        column = MARGIN + side * (SIDE + MARGIN)
        left, down = column + (SIDE - crop.width) // 2, (height - crop.height) // 2
        _write(canvas, (column, upper - LINE + 4), name, 13, SIDE, GREY)
        canvas.paste(crop, (left, upper + down))
        if explanation:
            canvas.paste(_marked(crop, explanation.disagreement[side], explanation.boxes[side]), (left, lower + down))
            ends.append(_pixels(explanation.matches[side], crop) + np.array([left, upper + down]))
    if explanation:
        _draw_matches(canvas, ends, explanation.fitting)
        count = len(explanation.fitting)
        caption = f"The best {min(count, MOST_MATCHES)} of {count} matches. Blue fit one warp, and yellow do not."
        _write(canvas, (MARGIN, upper - 2 * LINE), caption, 16, room)
        _write(canvas, (MARGIN, lower - LINE), "Hatched: where the two still disagree once aligned.", 16, room)
    return canvas


def stacked(pictures: Sequence[Image.Image]) -> Image.Image:
    """Several verdicts' pictures, one under the other."""
    canvas, top = Image.new("RGB", (WIDTH, sum(each.height + 2 for each in pictures)), GREY), 0
    for each in pictures:
        canvas.paste(each, (0, top))
        top += each.height + 2
    return canvas
