"""The two learned networks of the patches head: an encoder of each crop, and a judge of each pair."""

from dataclasses import dataclass

import numpy as np

from pipeline.networks.entry import GRID, Arrays, Column, Encoder, Entry, Module, Options
from pipeline.networks.table import resnet18

INPUT = 192  # the side of the whole crop, as the encoder gets it
FRAMED = 8 * GRID  # the side of the vehicle's box in it, as the trunk gets it
FINE = 2 * GRID
WIDTH, DETAIL_WIDTH, QUALITIES = 48, 16, 5
SHOWS = ("vehicle", "too poor", "no vehicle")
FEWEST_PIXELS = 14  # along a side

COLUMNS = {
    "patches": Column("i1", (GRID * GRID, WIDTH), scale=180),  # unit vectors, row by row
    "weights": Column("f2", (GRID * GRID,)),  # how much each patch counts, from 0 to 1
    "detail": Column("i1", (DETAIL_WIDTH, FINE, FINE), scale=24),
    "thumbnail": Column("u1", (FINE, FINE, 3)),
    "quality": Column("f2", (QUALITIES,)),
    "box": Column("f2", (2, 2)),  # the top left and bottom right of what all the above describe, from -1 to 1
    "shows": Column("f2", (len(SHOWS),)),  # probabilities
}
JUDGED = ("patches", "weights", "detail", "thumbnail", "quality")  # the judge's inputs


@dataclass(frozen=True, kw_only=True)
class Describer(Encoder):
    def finish(self, outputs: Arrays, sizes: np.ndarray, options: Options) -> Arrays:
        """The network sees every crop at one size, so it is told here of those that had next to no pixels."""
        is_speck = np.sqrt(sizes.prod(1, dtype=float)) < FEWEST_PIXELS
        too_poor = np.array(SHOWS) == "too poor"
        return outputs | {"shows": np.where(is_speck[:, None], too_poor, outputs["shows"])}


@dataclass(frozen=True, kw_only=True)
class Judge(Entry):
    def items_a_minute(self, options: Options) -> float:
        return 30_000


def _encoder(trunk: Module, options: Options) -> Module:
    from pipeline.networks.patches.encoder import PatchEncoder

    return PatchEncoder(trunk)


def _judge(options: Options) -> Module:
    from pipeline.networks.patches.judge import PatchJudge

    return PatchJudge()


ENTRIES = [
    Describer(
        name="patches",
        build=resnet18.build,
        assemble=_encoder,
        source=resnet18.SOURCE,
        learned=True,
        half=False,  # the threshold was set on float32's scores
        size=INPUT,
        draft=True,
        outputs=lambda options: COLUMNS,
        thumbnail=False,  # it gives a smaller one of its own, of the vehicle's box
        pixels_a_minute=2**25,
    ),
    Judge(name="patch_judge", build=_judge, learned=True, half=False),
]
