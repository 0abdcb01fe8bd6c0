"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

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
ModelOrBuiltIn = Annotated[
    Path | None, Option("--model", metavar="FILE", help="A model file from `train`. Default: the built-in model.")
]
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


def preset_name(text: str) -> str:
    from pipeline.networks.presets import PRESETS

    if text.lower() not in PRESETS:
        raise BadParameter(f"{text!r} is not one of {', '.join(PRESETS)}.")
    return text.lower()


def names(text: str | None) -> tuple[str, ...]:
    """An option's value, split at commas."""
    return tuple(filter(None, map(str.strip, (text or "").split(","))))
