"""What users wait for: whole commands, each head's training, search and the Verifier, small and large."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import machine, show, timed
from pipeline import Verifier
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.synthetic import draw_sample
from pipeline.heads import FROM_IMAGES, HEADS
from pipeline.storage.usage import size_text

ROOT = Path(__file__).parent.parent
POOL = 100_000
MANY = 1000  # vehicles, two images each


def _command(*words: object, turns: int = 1) -> str:
    """The median time and the peak memory of a new process."""
    seconds = []
    for _ in range(turns):
        start = time.perf_counter()
        command = list(map(str, words if words[0] == "make" else [sys.executable, "cli.py", *words]))
        process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
            peak = 1024 * int(status[0]) if status else peak
            time.sleep(0.005)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed.")
        seconds.append(time.perf_counter() - start)
    return f"{np.median(seconds):.2f} | {'' if words[0] == 'make' else size_text(peak)}"


def _resized(paths: list[str], folder: Path, size: tuple[int, int]) -> list[Path]:
    made = [folder / str(number // 2) / f"{number}.jpg" for number in range(len(paths))]
    for path, new in zip(paths, made):
        new.parent.mkdir(parents=True, exist_ok=True)
        Image.open(path).resize(size, Image.Resampling.BICUBIC).save(new, quality=92)
    return made


def _rows(data: Path, folder: Path, weights: Path | None, turns: int) -> Iterator[tuple[str, str]]:
    quick, model, preset = partial(_command, turns=turns), folder / "model", "aliked" if weights else "dense"
    os.environ |= {"SAMEVIEW_CACHE": str(folder / "cache")} | ({"SAMEVIEW_WEIGHTS": str(weights)} if weights else {})
    paths = [record.path for record in read_dataset(data).records]
    yield f"extract, {preset}, {len(paths):,} images", _command("extract", data, "--preset", preset)
    yield "match", _command("match")
    yield "extract again", quick("extract", data)
    yield "match again", quick("match")
    yield "make match again", quick("make", "match", "ARGS=")
    for head in (head for head in HEADS if head not in FROM_IMAGES):
        yield f"train {head}", _command("train", "--head", head, "--out", f"{model}-{head}")
    for words in (["--help"], ["status"], ["report"], ["report", "--format", "html"]):
        yield " ".join(words), quick(*words)
    for head in ("fusion", "boost-ksvd", "drnet"):
        yield f"verify, {head}", quick("verify", *paths[:2], "--model", f"{model}-{head}")

    model = folder / "model-fusion"
    verifier = Verifier.load(model)
    sizes = {"crops": paths[:10], "24-pixel crops": _resized(paths[:10], folder / "tiny", (24, 24))}
    sizes["12-megapixel photos"] = _resized(paths[:10], folder / "large", (4000, 3000))
    for title, images in sizes.items():
        seconds = [timed(partial(verifier.verify, *images[i : i + 2])) for i in range(0, 10, 2)]  # type: ignore[index]
        yield f"Verifier.verify, two new {title}", f"{np.median(seconds):.2f} | "
    for title, name in (("24-pixel crops", "tiny"), ("12-megapixel photos", "large")):
        yield f"search, 10 new {title} among themselves", _command("search", *[folder / name] * 2, "--model", model)

    draw_sample(many := folder / "many", MANY)
    sides, one = [many / "camera1", many / "camera2"], many / "camera1" / "sedan_0000.jpg"
    os.environ["SAMEVIEW_CACHE"] = str(folder / "pool")
    yield f"extract, dense, {2 * MANY:,} images", _command("extract", many, "--preset", "dense")
    yield f"match, dense, a pool of {POOL:,}", _command("match", "--train-pairs", POOL)
    for head in ("fusion", "boost-ksvd", "boost-ksvd-paper", "ksvd", "pcr", "nonmetric", "bot"):
        yield f"train {head} on that pool", _command("train", "--head", head, "--out", folder / head)
    yield f"search, dense, {MANY:,} by {MANY:,} cached images", _command("search", *sides, "--model", folder / "fusion")
    yield f"search, dense, one among {MANY:,}", quick("search", one, sides[1], "--model", folder / "fusion")


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    show(f"Commands, on {machine()}", ["Work", "Seconds", "Peak memory"], _rows(data, folder, weights, turns))
