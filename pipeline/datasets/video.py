"""A local video file: its frames in the order that a tracker counted them, their times, and parts of them."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, dropwhile
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from pipeline.errors import SameviewError

# Containers that hold their own frames and timestamps. A playlist, which names other files or hosts, is not one.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,dhav,mxf,ogg,nut,ivf"
PLANAR = ("yuv420p", "yuvj420p")
REORDERING = 1.0  # seconds; AVI's timestamps are in the order of decoding, so they may step back a little
SAMPLED_ROWS = 24  # of a box, to judge its sharpness
TURNS = (None, Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)

Edges = Sequence[float]  # left, top, right and bottom, as shares of the upright frame


class Keyframe(NamedTuple):
    """A place from which decoding can start again."""

    number: int
    pts: int


@dataclass(frozen=True)
class Frame:
    number: int  # from 1
    seconds: float  # since the first frame
    stored: av.VideoFrame
    quarter_turns: int  # anticlockwise, to make it upright
    damaged: bool

    @cached_property
    def _planar(self) -> av.VideoFrame:
        """In 8-bit YUV 4:2:0, as nearly every camera stores it."""
        if self.stored.format.name in PLANAR:
            return self.stored
        return self.stored.reformat(format=PLANAR[0], dst_colorspace="ITU601")

    def _planes(self, edges: Edges) -> Iterator[np.ndarray]:
        """Y, U and V within a box, as views. Converting the whole frame would cost as much as decoding it."""
        frame = self._planar
        left, top, right, bottom = edges
        for _ in range(self.quarter_turns):
            left, top, right, bottom = 1 - bottom, left, 1 - top, right
        columns, rows = _even_span(left, right, frame.width), _even_span(top, bottom, frame.height)
        for plane, step in zip(frame.planes, (1, 2, 2)):
            whole = np.ndarray((plane.height, plane.line_size), np.uint8, plane)  # type: ignore[arg-type]
            yield whole[rows[0] // step : rows[1] // step, columns[0] // step : columns[1] // step]

    def sharpness(self, edges: Edges) -> float:
        """How steeply brightness changes. Motion blurs one direction only, so the two are multiplied."""
        luma = next(self._planes(edges))
        step = max(1, len(luma) // SAMPLED_ROWS)
        rows, rows_below = luma[:-1:step].astype(np.float32), luma[1::step]
        across, down = (rows[:, 1:] - rows[:, :-1]).ravel(), (rows_below - rows).ravel()
        return float((across @ across / len(across)) * (down @ down / len(down))) ** 0.25

    def cut(self, edges: Edges) -> Image.Image:
        planes = list(self._planes(edges))
        packed = np.concatenate([plane.ravel() for plane in planes]).reshape(-1, planes[0].shape[1])
        part = av.VideoFrame.from_ndarray(packed, PLANAR[0])
        image = part.to_image(src_colorspace=self._planar.colorspace, src_color_range=self._planar.color_range)
        turn = TURNS[self.quarter_turns]
        return image if turn is None else image.transpose(turn)


def _even_span(start: float, end: float, pixels: int) -> tuple[int, int]:
    """Colour is stored once for two pixels, so a box starts and ends on an even one."""
    pairs = pixels // 2
    first = min(round(start * pairs), pairs - 1)
    return 2 * first, 2 * max(round(end * pairs), first + 1)


class Video:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise SameviewError(f"{path} is not a file. Give a video that is on this machine.")
        self.path = path
        self.damaged: set[int | None] = set()  # the timestamps of packets that are incomplete, or will not decode
        with self._opened() as container:
            self.declared_frames = container.streams.video[0].frames  # 0 where the header does not say
            first = next(self._decoded(container), None)
        if first is None or first.pts is None:
            raise SameviewError(f"{path} has no frame that can be decoded and has a timestamp. Export it again.")
        self.first_pts = first.pts
        self.quarter_turns = round(first.rotation / 90) % 4
        self.size = (first.height, first.width) if self.quarter_turns % 2 else (first.width, first.height)

    @contextmanager
    def _opened(self) -> Iterator[InputContainer]:
        local_only = {"protocol_whitelist": "file", "format_whitelist": CONTAINERS}
        try:
            container = av.open(f"file:{self.path.absolute()}", container_options=local_only)
        except av.FFmpegError as error:
            if isinstance(error, PermissionError):
                raise
            raise SameviewError(
                f"{self.path} will not open as a video. Give a whole MP4, MOV, MKV, AVI or TS file: "
                "not a playlist, a raw stream with no timestamps, or an MP4 whose recording never finished."
            ) from None
        with container:
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise SameviewError(f"{self.path} holds no video that can be decoded. Export it again, as H.264.")
            yield container

    def _packets(self, container: InputContainer) -> Iterator[av.Packet]:
        try:
            yield from (packet for packet in container.demux(container.streams.video[0]) if packet.size)
        except (av.InvalidDataError, av.EOFError):  # a truncated end, which shows as frames that never come
            return

    def _decoded(self, container: InputContainer, start: Keyframe | None = None) -> Iterator[av.VideoFrame]:
        decoder = container.streams.video[0].codec_context
        packets = self._packets(container)
        if start:  # reading up to a packet is exact in every container, where seeking is not
            packets = dropwhile(lambda packet: packet.pts != start.pts, packets)
        for packet in chain(packets, [None]):  # None draws out the frames that the decoder still holds
            if packet is not None and packet.is_corrupt:
                self.damaged.add(packet.pts)
            try:
                yield from decoder.decode(packet)
            except av.FFmpegError:
                self.damaged.add(None if packet is None else packet.pts)

    def frames(self, start: Keyframe | None = None) -> Generator[Frame, None, None]:
        """Every frame is decoded and counted, as the tracker did, since packets need not be one for each frame."""
        with self._opened() as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            tick, latest = float(stream.time_base or 0), 0.0
            decoded = self._decoded(container, start)
            if start:
                decoded = dropwhile(lambda frame: frame.pts != start.pts, decoded)
            for number, stored in enumerate(decoded, start.number if start else 1):
                seconds = latest if stored.pts is None else (stored.pts - self.first_pts) * tick
                if seconds < latest - REORDERING:
                    raise SameviewError(
                        f"{self.path}, frame {number}: the timestamps go back by {latest - seconds:,.1f} s, as where "
                        "recordings were joined. Track each recording by itself, and give each its own --start."
                    )
                latest = max(latest, seconds)
                yield Frame(
                    number, seconds, stored, self.quarter_turns, stored.is_corrupt or stored.pts in self.damaged
                )

    def length(self, at_least: int) -> int:
        """The frames that it has, or had before it was truncated. The header is believed if it says enough."""
        if self.declared_frames >= at_least:
            return self.declared_frames
        with self._opened() as container:
            stream = container.streams.video[0]
            ticks = np.fromiter((packet.pts or self.first_pts for packet in self._packets(container)), np.int64)
            present = int(np.ptp(ticks)) * float(stream.time_base or 0)
            missing = (container.duration or 0) / av.time_base - present
        truncated = present and missing > REORDERING
        return int(np.ceil(len(ticks) * (1 + missing / present))) if truncated else len(ticks)

    def identity(self) -> str:
        """Tells videos apart without reading gigabytes: the size, and 16 samples of the bytes."""
        size = self.path.stat().st_size
        total = hashlib.sha256(str(size).encode())
        with self.path.open("rb") as file:
            for sample in range(16):
                file.seek(size * sample // 16)
                total.update(file.read(2**16))
        return total.hexdigest()
