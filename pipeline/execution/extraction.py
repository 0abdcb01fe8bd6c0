"""The one path from images to their features, for the stages and for inference."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from pipeline.datasets.images import MAX_PIXELS, ImageLike, Unreadable, decode, digest, read_bytes
from pipeline.errors import SameviewError
from pipeline.execution.runner import slowest
from pipeline.execution.runtime import Engine, Tick, fixed_batch
from pipeline.networks import features
from pipeline.networks.entry import Arrays
from pipeline.networks.presets import Network

QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


@dataclass(frozen=True)
class File:
    path: str
    digest: str

    def read(self) -> bytes:
        """The very bytes that have that digest."""
        try:
            data = read_bytes(self.path)
        except Unreadable as error:
            raise SameviewError(f"{self.path} was read a moment ago, but now {error.reason}. Run this again.") from None
        if digest(data) != self.digest:
            raise SameviewError(f"{self.path} changed while it was being read. Run this again.")
        return data


@dataclass(frozen=True)
class Extracted:
    """Images are given by their numbers among the sources."""

    images: list[list[int]]  # for each network, those that it described
    records: list[Arrays]  # for each network, a row for each of those; empty if there are none
    unreadable: dict[int, str]  # and why


def _draft(data: bytes, side: int) -> tuple[Image.Image, tuple[int, int]] | None:
    """A JPEG decoded at a half, a quarter or an eighth, and its true size. None if it cannot shrink and keep `side`."""
    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):  # `decode` then tells why
        image = Image.open(io.BytesIO(data), formats=["JPEG"])
        width, height = image.size
        if min(width, height) >= 2 * side and width * height <= MAX_PIXELS:
            turned = image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS
            image.draft("RGB", (side, side))
            return decode(image), (height, width) if turned else (width, height)
    return None


def prepare_image(networks: Sequence[Network], source: File | ImageLike) -> list[Arrays]:
    """Decodes the image once for all the networks.

    One that asks for a draft of a large JPEG gets that, whatever the others ask for. Its features would otherwise
    depend on its company.
    """
    given = source.read() if isinstance(source, File) else source
    sides = {network.side for network in networks if network.encoder.draft}
    drafts = {side: _draft(given, side) for side in sides} if isinstance(given, bytes) else {}
    whole, prepared = None, []
    for network in networks:
        if network.encoder.draft and (draft := drafts.get(network.side)):
            prepared.append(features.prepare(network, *draft))
        else:
            whole = whole or decode(given)
            prepared.append(features.prepare(network, whole))
    return prepared


def extract(
    networks: Sequence[Network], sources: Sequence[File | ImageLike], wanted: np.ndarray, engine: Engine, tick: Tick
) -> Extracted:
    """One task. `wanted` is (images, networks), and says which network is to describe which image."""
    images: list[list[int]] = [[] for _ in networks]
    records: list[list[Arrays]] = [[] for _ in networks]
    unreadable = {}
    paced_by = max([slowest(networks), *networks], key=fixed_batch)
    for batch in engine.batches(paced_by, len(sources), tick):
        inputs: list[list[Arrays]] = [[] for _ in networks]
        for image in range(len(sources))[batch]:
            asking = np.flatnonzero(wanted[image]).tolist()
            try:
                prepared = prepare_image([networks[number] for number in asking], sources[image])
            except Unreadable as error:
                unreadable[image] = error.reason
                continue
            for number, arrays in zip(asking, prepared):
                inputs[number].append(arrays)
                images[number].append(image)
        for network, given, described in zip(networks, inputs, records):
            if given:
                described.append(features.describe(engine, network, given))
    return Extracted(images, [features.stack(parts) if parts else {} for parts in records], unreadable)
