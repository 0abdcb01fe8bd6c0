"""Options that several commands share, and where results go."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipeline.errors import SameviewError

CACHE = Path("cache")

Data = Annotated[Path, Argument(help="A data set's folder, or a manifest.")]
CacheDir = Annotated[Path, Option("--cache", envvar="SAMEVIEW_CACHE", metavar="DIR", help="The cache folder.")]
Weights = Annotated[
    Path | None,
    Option(
        envvar="SAMEVIEW_WEIGHTS",
        metavar="DIR",
        help="A folder of weights. What it lacks comes from the hub.",
    ),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask.distributed cluster.")]
Out = Annotated[Path | None, Option(metavar="FILE", help="Write here in place of standard output.")]
ModelFile = Annotated[Path, Option("--model", metavar="FILE", help="A model file from `train`.")]
RowName = Annotated[str | None, Option(help="The name for this row of the report. Default: the file's.")]
TrainPairs = Annotated[int | None, Option(metavar="N", help="Training pairs. Default: up to 100,000, none repeated.")]
EasyTypes = Annotated[str | None, Option(metavar="A,B", help="The types to train on. The others are the hard test.")]
Seed = Annotated[int | None, Option(min=0, max=2**31, help="Default: 0.")]
Folds = Annotated[int | None, Option(min=1, max=50, metavar="K", help="Cross-validate by vehicle.")]
Defaults = Annotated[bool, Option("--defaults", help="Forget the options of the last match.")]
Levels = Annotated[
    str | None,
    Option(metavar="A,B", help="The folder levels of a deeper tree, from split, camera, type, vehicle and group."),
]
FalseAcceptRate = Annotated[
    float | None, Option(metavar="RATE", help="The share of different pairs that may pass, such as 0.01.")
]


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Sequence[Path | None]) -> None:
    for out in outputs:
        if out and out.is_dir():
            raise SameviewError(f"{out} is a folder. Name a file to write.")
        if out and out.is_file() and any(given and given.is_file() and given.samefile(out) for given in inputs):
            raise SameviewError(f"{out} is one of this command's inputs. Name another file to write.")


def emit(text: str, out: Path | None) -> None:
    if out:
        from pipeline.storage.files import write_bytes

        write_bytes(out, text.encode(errors="surrogateescape"))
    else:
        sys.stdout.write(text)
        sys.stdout.flush()
