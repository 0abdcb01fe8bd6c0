"""The command that cuts crops from a video."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from pipeline.commands.outputs import write_output
from pipeline.errors import SameviewError, listing

app = Typer()


@app.command()
def crops(
    video: Annotated[Path, Argument(help="A video file.")],
    tracks: Annotated[Path, Argument(help="MOT text, or Ultralytics' folder of labels.")],
    out: Annotated[Path, Option(metavar="DIR", help="A folder for this video's crops and their manifest.")],
    start: Annotated[
        str | None,
        Option(metavar="TIME", help="When the first frame was taken, such as 2026-03-04T07:00:00. Default: 0 seconds."),
    ] = None,
    count: Annotated[int, Option(min=1, max=100, metavar="N", help="Crops for each track, at most.")] = 5,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The classes of Ultralytics' labels to keep. Default: all.")
    ] = None,
    first_frame: Annotated[
        int | None,
        Option(min=0, max=1, metavar="0|1", help="The tracker's first frame. Default: 1, unless it has a 0."),
    ] = None,
    stride: Annotated[
        int | None, Option(min=1, max=1000, metavar="N", help="Ultralytics' vid_stride, if the tracker skipped frames.")
    ] = None,
) -> None:
    """Cut each track's few best crops from a video, and write the manifest that `link` reads."""
    from pipeline.inference.crops import CropOptions, write_crops

    if classes is not None and not re.fullmatch(r"\d+(, ?\d+)*", classes):
        raise SameviewError(f"--classes is {classes!r}. Give class numbers, such as 2,3,5,7.")
    kept = frozenset(map(int, classes.split(","))) if classes else frozenset()
    done = write_crops(video, tracks, out, CropOptions(start, count, kept, first_frame, stride))
    summary = f"{done.crops:,} crops of {done.tracks:,} tracks are listed in {done.manifest}.\n"
    if done.ignored:
        reasons = listing([f"track {track}: {reason}" for track, reason in done.ignored.items()])
        summary += (
            f"`link` will not count {len(done.ignored):,} of them, unless you clear their `ignore` cells:{reasons}\n"
        )
    write_output(summary)
