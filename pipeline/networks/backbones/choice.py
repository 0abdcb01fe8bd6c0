"""What the user says of a backbone."""

import re
from dataclasses import dataclass

from pipeline.errors import SameviewError
from pipeline.networks.entry import IMAGENET, Options

PRESETS_OWN = "preset"  # the name that goes back to the preset's backbone
SIDES = range(16, 1025)
# A network's input is (pixel / 255 - mean) / std.
PIXELS: dict[str, Options] = {
    "0-255": {"image_mean": [0.0] * 3, "image_std": [1 / 255] * 3},
    "0-1": {"image_mean": [0.0] * 3, "image_std": [1.0] * 3},
    "signed": {"image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    "imagenet": IMAGENET,
}


@dataclass(frozen=True)
class BackboneChoice:
    """`--backbone`, and the options that settle what its file does not say. What is None was not given."""

    name: str | None = None
    pixels: str | None = None
    size: str | None = None
    output: str | None = None

    @property
    def statistics(self) -> Options | None:
        if self.pixels and self.pixels.lower() not in PIXELS:
            raise SameviewError(f"--backbone-pixels is {self.pixels}. Give one of {', '.join(PIXELS)}.")
        return PIXELS[self.pixels.lower()] if self.pixels else None

    @property
    def frame(self) -> list[int] | None:
        """The height and width."""
        if not self.size:
            return None
        sides = re.fullmatch(r"(\d{1,9})(?:[xX×](\d{1,9}))?", self.size)
        frame = [int(side) for side in sides.groups(sides[1])] if sides else []
        if not frame or any(side not in SIDES for side in frame):
            raise SameviewError(
                f"--backbone-size is {self.size}. Give a side such as 224, or a height and width such as 256x128, "
                f"from {SIDES[0]} to {SIDES[-1]}."
            )
        return frame

    def refuse(self, *options: str) -> None:
        """Refuses those options, which mean nothing to this kind of backbone."""
        if given := [f"--backbone-{option}" for option in options if getattr(self, option)]:
            raise SameviewError(f"{' and '.join(given)} cannot apply to the backbone {self.name}. Leave that out.")
