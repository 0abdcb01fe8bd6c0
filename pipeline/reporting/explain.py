"""One picture of a verdict: the matches, and the places that still disagree once the crops are aligned."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pipeline.heads.base import Pairs
from pipeline.heads.fusion.overlay import Overlay
from pipeline.heads.ratio import THRESHOLD

SIDE, MARGIN, LINE = 380, 16, 28
MOST_MATCHES = 40
AGREES, STRAYS, DIFFERS = (0, 200, 255), (255, 200, 0), (255, 30, 30)


def _disagreement(overlay: Overlay) -> np.ndarray:
    """(2, 16, 16) from 0 to 1, in structure or in colour, on what is likely to be the vehicle."""
    structure = (0.45 - np.maximum(overlay.structure(), overlay.detail())) / 0.45
    colour = (np.sqrt(overlay.chroma()[0]) - 0.2) / 0.3
    return (np.maximum(structure, colour).clip(0, 1) * (3 * overlay.weights - 0.9).clip(0, 1))[0]


def picture(crops: Sequence[Image.Image], pair: Pairs, headline: str) -> Image.Image:
    """`pair` holds the one pair of `crops`, in either order."""
    overlay, sides = Overlay.of(pair), np.argsort(pair.images[0])
    crops = [ImageOps.contain(crop, (SIDE, SIDE), Image.Resampling.BICUBIC) for crop in crops]
    height = max(crop.height for crop in crops)
    tops = [MARGIN + 2 * LINE + 8, 2 * MARGIN + 3 * LINE + 8 + height]
    canvas = Image.new("RGB", (2 * SIDE + 3 * MARGIN, tops[1] + height + MARGIN), "white")
    ends = []
    for number, (crop, side, heat) in enumerate(zip(crops, sides, _disagreement(overlay)[sides])):
        left, down = MARGIN + number * (SIDE + MARGIN) + (SIDE - crop.width) // 2, (height - crop.height) // 2
        mask = Image.fromarray((170 * heat).astype("u1")).resize(crop.size, Image.Resampling.BICUBIC)
        canvas.paste(crop, (left, tops[0] + down))
        canvas.paste(Image.composite(Image.new("RGB", crop.size, DIFFERS), crop, mask), (left, tops[1] + down))
        ends.append((overlay.alignment.points[0, side] + 1) / 2 * crop.size + (left, tops[0] + down))

    draw, scores = ImageDraw.Draw(canvas), pair.pair("match_scores")[0]
    matches = np.flatnonzero(scores > THRESHOLD)
    shown = matches[np.argsort(-scores[matches], kind="stable")[:MOST_MATCHES]]
    for match in shown:
        colour = AGREES if overlay.alignment.weights[0, :, match].mean() > 0.15 * scores[match] else STRAYS
        draw.line([tuple(end[match]) for end in ends], colour)
        for end in ends:
            draw.circle(tuple(end[match]), 2.5, colour)
    lines = [
        (MARGIN, headline, 20),
        (tops[0] - LINE, f"The best {len(shown)} of {len(matches)} matches. Blue fit one warp, and yellow do not.", 16),
        (tops[1] - LINE, "Red: where the two still disagree once aligned.", 16),
    ]
    for top, text, size in lines:
        draw.text((MARGIN, top), text, "black", ImageFont.load_default(size))
    return canvas
