"""extract, pairs and match: the commands that fill a cache."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option, Typer

from pipeline.commands import options as o
from pipeline.commands.outputs import check_outputs, csv_kind, refuse_changing, write_output

if TYPE_CHECKING:
    from pipeline.stages.choices import Changes

app = Typer()
PAIR_COLUMNS = ("image0", "image1", "same", "kind", "split")


def _is_drawn_pair(cells: list[str]) -> bool:
    """A user's own list has the same header, but seldom absolute paths, 0 or 1, and a kind in every row."""
    image0, image1, same, kind = cells[:4]
    drawn_as = {("1", "positive"), ("0", "difficult"), ("0", "random")}
    return os.path.isabs(image0) and os.path.isabs(image1) and (same, kind) in drawn_as


PAIRS = csv_kind("list of drawn pairs", PAIR_COLUMNS, (*PAIR_COLUMNS, "fold"), row=_is_drawn_pair)


def _changes(
    train_pairs: int | None, easy_types: str | None, seed: int | None, folds: int | None, defaults: bool
) -> "Changes":
    from pipeline.stages.choices import Changes

    types = None if easy_types is None else tuple(sorted(o.names(easy_types)))
    return Changes(train_pairs, types, seed, folds, defaults)


@app.command()
def extract(
    data: o.Data,
    preset: Annotated[
        str | None,
        Option(parser=o.preset_name, metavar="NAME", help="The networks. Default: the cache's last, or paper."),
    ] = None,
    size: Annotated[int | None, Option(min=1, help="The side of the square that the detector sees.")] = None,
    points: Annotated[int | None, Option(min=1, help="Keypoints for each image. Default: 256.")] = None,
    precision: Annotated[
        Literal["int8", "float32"] | None,
        Option(case_sensitive=False, help="Of aliked on a CPU, here and in match. Default: the cache's, or int8."),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A hub vision model, its folder, an ONNX file, or a bot-full or transreid model file. Default: the "
            "cache's last. `preset` goes back to the preset's own.",
        ),
    ] = None,
    backbone_pixels: Annotated[
        str | None,
        Option(metavar="SCALE", help="Its input: 0-255 (fast-reid), imagenet (torchreid), 0-1, or signed (-1 to 1)."),
    ] = None,
    backbone_size: Annotated[str | None, Option(metavar="HxW", help="Its images' size. Default: its own.")] = None,
    backbone_output: Annotated[str | None, Option(metavar="NAME", help="The ONNX output with the features.")] = None,
    levels: o.Levels = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
) -> None:
    """Store each image's keypoints and backbone features."""
    from pipeline.cache.folder import Cache
    from pipeline.execution.runner import Resources
    from pipeline.networks.backbones.choice import BackboneChoice
    from pipeline.stages.extract import extract

    choice = BackboneChoice(backbone, backbone_pixels, backbone_size, backbone_output)
    resources = Resources(weights, device, scheduler)
    extract(data, Cache(cache), resources, preset, size, points, o.names(levels), choice, precision)


@app.command()
def pairs(
    data: o.Data,
    out: o.Out = None,
    train_pairs: o.TrainPairs = None,
    easy_types: o.EasyTypes = None,
    seed: o.Seed = None,
    folds: o.Folds = None,
    levels: o.Levels = None,
    defaults: o.Defaults = False,
    cache: o.CacheDir = o.CACHE,
) -> None:
    """Write the pairs that `match` used or would draw, as CSV. Runs no network."""
    from pipeline.cache.folder import Cache
    from pipeline.reporting.csv_text import csv_text
    from pipeline.stages.pair_table import pair_table

    check_outputs([(out, PAIRS)], [data, data / "manifest.csv"])
    opened = Cache(cache)
    changes = _changes(train_pairs, easy_types, seed, folds, defaults)
    text = csv_text(*pair_table(data, opened, changes, o.names(levels)))
    in_use = opened.state.match and opened.state.match.options.pairs
    if in_use:  # an edited copy of our own output looks like any other
        refuse_changing(Path(in_use), "the list that `match --pairs` was given", text, out)
    write_output(text, out)


@app.command()
def match(
    train_pairs: o.TrainPairs = None,
    easy_types: o.EasyTypes = None,
    seed: o.Seed = None,
    folds: o.Folds = None,
    pairs: Annotated[Path | None, Option(metavar="FILE", help="Your own pairs, as `pairs` writes them.")] = None,
    layers: Annotated[int | None, Option(min=1, help="LightGlue's layers. Default: the preset's.")] = None,
    k: Annotated[int | None, Option("--k", min=1, help="Descriptors to keep of each image. Default: 32.")] = None,
    defaults: o.Defaults = False,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
) -> None:
    """Draw pairs, and match those that the cache lacks. Each option stays until you change it."""
    from pipeline.cache.folder import Cache
    from pipeline.cache.state import MatchOptions
    from pipeline.execution.runner import Resources
    from pipeline.stages.match import match

    options = MatchOptions(None, str(pairs.absolute()) if pairs else None, layers, k)
    changes = _changes(train_pairs, easy_types, seed, folds, defaults)
    match(Cache(cache), Resources(weights, device, scheduler), options, changes)
