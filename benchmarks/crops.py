"""`crops` beside the bare decoding of the same video: a generated road, with generated tracks."""

import logging
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.timing import Work, machine, show, take_turns
from pipeline.errors import log
from pipeline.inference.crops import CropOptions, write_crops

WIDTH, HEIGHT, RATE, SECONDS = 1920, 1080, 25, 60
BITS_A_SECOND = 4_000_000
HEADWAY = 1.0  # seconds between vehicles: 3,600 an hour
CROSSING = 5.0  # seconds for which each is in view
LANES = 4


def _texture(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Coarse patches under fine grain, as luma."""
    patches = Image.fromarray(rng.integers(40, 200, (height // 24, width // 24), np.uint8))
    return np.asarray(patches.resize((width, height))) + rng.integers(0, 16, (height, width), np.uint8)


def _vehicles(seconds: float) -> Iterator[tuple[int, int, int, int, int]]:
    """The track, left, top, width and height of each vehicle in view. They grow as they come down the frame."""
    for track in range(max(0, int((seconds - CROSSING) / HEADWAY) + 1), int(seconds / HEADWAY) + 1):
        way = (seconds - track * HEADWAY) / CROSSING
        width, height = int(160 + 200 * way), int(120 + 180 * way)
        top = int(way * (HEIGHT + 100)) - 100
        yield track + 1, 100 + 440 * (track % LANES), max(top, 0), width, min(top + height, HEIGHT) - max(top, 0)


def _film(folder: Path, threads: str) -> None:
    """Writes road.mp4, with its tracks as MOT text and as Ultralytics' labels."""
    rng = np.random.default_rng(0)
    road, paint = _texture(rng, WIDTH, HEIGHT), Image.fromarray(_texture(rng, 360, 300))
    noise = rng.integers(0, 6, (2 * HEIGHT, WIDTH), np.uint8)
    (folder / "labels").mkdir()
    with av.open(str(folder / "road.mp4"), "w") as container, (folder / "tracks.txt").open("w") as mot:
        stream = container.add_stream("libx264", RATE, {"preset": "superfast", "g": str(2 * RATE)})
        coder = stream.codec_context
        coder.thread_type = threads  # SLICE cuts each frame into a slice for each core, and FRAME leaves it whole
        coder.width, coder.height, coder.bit_rate = WIDTH, HEIGHT, BITS_A_SECOND
        for frame in range(1, RATE * SECONDS + 1):
            planes = np.full((HEIGHT * 3 // 2, WIDTH), 128, np.uint8)
            planes[:HEIGHT] = road + noise[rng.integers(HEIGHT) :][:HEIGHT]
            labels = ""
            for track, left, top, width, height in _vehicles(frame / RATE):
                planes[top : top + height, left : left + width] = np.asarray(paint.resize((width, height)))
                mot.write(f"{frame},{track},{left + 1},{top + 1},{width},{height},0.9,-1,-1,-1\n")
                x, y = (left + width / 2) / WIDTH, (top + height / 2) / HEIGHT
                labels += f"2 {x:g} {y:g} {width / WIDTH:g} {height / HEIGHT:g} 0.9 {track}\n"
            (folder / "labels" / f"road_{frame}.txt").write_text(labels)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())


def _decode(folder: Path, threads: str) -> None:
    """No frame is converted or kept."""
    with av.open(str(folder / "road.mp4")) as container:
        container.streams.video[0].codec_context.thread_type = threads
        for _ in container.decode(video=0):
            pass


def _crop(folder: Path, tracks: str) -> None:
    log.setLevel(logging.ERROR)
    shutil.rmtree(folder / "crops", ignore_errors=True)
    write_crops(folder / "road.mp4", folder / tracks, folder / "crops", CropOptions())


def _ready(work: Work) -> Work:
    return work


def _measure(folder: Path, threads: str, turns: int) -> None:
    folder.mkdir()
    _film(folder, threads)
    contenders = {
        "Bare decoding, on all cores": partial(_decode, folder, "AUTO"),
        "Bare decoding, as PyAV comes": partial(_decode, folder, "SLICE"),
        "`crops`, from MOT text": partial(_crop, folder, "tracks.txt"),
        "`crops`, from Ultralytics' labels": partial(_crop, folder, "labels"),
    }
    timings = take_turns({name: partial(_ready, work) for name, work in contenders.items()}, turns)
    bare = min(list(timings.values())[:2], key=lambda timing: timing.median)
    rows = []
    for name, timing in timings.items():
        ratios = np.divide(timing.seconds, bare.seconds)
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        rows.append([name, f"{timing.median:.2f}", f"{np.median(ratios):.2f}", spread, timing.peak >> 20])
    video = f"{SECONDS} s of {WIDTH}×{HEIGHT} H.264, coded by {threads.lower()}s"
    title = f"{video}, with {3600 / HEADWAY:,.0f} vehicles an hour, on {machine()}"
    show(title, ["Work", "Seconds", "Against the faster decoding", "Range", "Peak memory, MiB"], rows)


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    for threads in ("FRAME", "SLICE"):
        _measure(folder / threads, threads, turns)
