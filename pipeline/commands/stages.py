"""The commands that build a cache and its report."""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option, Typer

from pipeline.commands import options as o
from pipeline.commands.outputs import MODEL, Kind, check_outputs, csv_kind, opens_with, refuse_changing, write_output
from pipeline.errors import SameviewError, log
from pipeline.heads import HEADS

if TYPE_CHECKING:
    from pipeline.stages.choices import Changes

app = Typer()
Format = StrEnum("Format", ["table", "markdown", "csv", "latex", "json", "html"])
SUFFIXES = {
    "table": (".txt",),
    "markdown": (".md", ".markdown", ".txt"),
    "csv": (".csv", ".txt"),
    "latex": (".tex", ".txt"),
    "json": (".json", ".txt"),
    "html": (".html", ".htm"),
}
REPORT_OPENINGS = (
    r"(\| |\\begin\{tabular\}\S+\n\\hline\n)?head[ ,|&]+split[ ,|&]+preset[ ,|&]",
    r'\[\s*\{\s*"head": [^\n]+\s+"split": [^\n]+\s+"preset": ',
    r'.*(<meta name="generator" content="sameview report">|<title>sameview report</title>)',
)
PAIR_COLUMNS = ("image0", "image1", "same", "kind", "split")


def _is_drawn_pair(cells: list[str]) -> bool:
    """A user's own list has the same header, but seldom absolute paths, 0 or 1, and a kind in every row."""
    image0, image1, same, kind = cells[:4]
    drawn_as = {("1", "positive"), ("0", "difficult"), ("0", "random")}
    return os.path.isabs(image0) and os.path.isabs(image1) and (same, kind) in drawn_as


PAIRS = csv_kind("list of drawn pairs", PAIR_COLUMNS, (*PAIR_COLUMNS, "fold"), row=_is_drawn_pair)


def _preset(text: str) -> str:
    from pipeline.networks.presets import PRESETS

    if text.lower() not in PRESETS:
        raise BadParameter(f"{text!r} is not one of {', '.join(PRESETS)}.")
    return text.lower()


def _names(text: str | None) -> tuple[str, ...]:
    """An option's value, split at commas."""
    return tuple(filter(None, map(str.strip, (text or "").split(","))))


def _changes(
    train_pairs: int | None, easy_types: str | None, seed: int | None, folds: int | None, defaults: bool
) -> "Changes":
    from pipeline.stages.choices import Changes

    types = None if easy_types is None else tuple(sorted(_names(easy_types)))
    return Changes(train_pairs, types, seed, folds, defaults)


@app.command()
def extract(
    data: o.Data,
    preset: Annotated[
        str | None, Option(parser=_preset, metavar="NAME", help="The networks. Default: the cache's last, or paper.")
    ] = None,
    size: Annotated[int | None, Option(min=1, help="The side of the square that the detector sees.")] = None,
    points: Annotated[int | None, Option(min=1, help="Keypoints for each image. Default: 256.")] = None,
    levels: o.Levels = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
) -> None:
    """Store each image's keypoints and ResNet-50 features."""
    from pipeline.cache.folder import Cache
    from pipeline.execution.runner import Resources
    from pipeline.stages.extract import extract

    extract(data, Cache(cache), Resources(weights, device, scheduler), preset, size, points, _names(levels))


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
    """Write the pairs that `match` would draw, as CSV. Runs no network."""
    from pipeline.cache.folder import Cache
    from pipeline.reporting.tables import csv_text
    from pipeline.stages.choices import protocol_for
    from pipeline.stages.pairs import pair_columns, pair_rows

    check_outputs([(out, PAIRS)], [data, data / "manifest.csv"])
    opened = Cache(cache)
    protocol = protocol_for(data, opened.state, _changes(train_pairs, easy_types, seed, folds, defaults))
    rows = pair_rows(data, protocol, opened, _names(levels))
    text = csv_text(pair_columns(protocol), rows)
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
    from pipeline.execution.runner import Resources
    from pipeline.stages.match import MatchOptions, match

    options = MatchOptions(None, str(pairs.absolute()) if pairs else None, layers, k)
    changes = _changes(train_pairs, easy_types, seed, folds, defaults)
    match(Cache(cache), Resources(weights, device, scheduler), options, changes)


@app.command()
def train(
    head: Annotated[str, Option(metavar="NAME", help=f"{', '.join(HEADS)}, external, or all.")] = "fusion",
    option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A head's option. Repeatable.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="For drnet and bot. Default: suits the pool.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write the model here.")] = None,
    sources: Annotated[
        list[Path] | None,
        Option("--from", metavar="FILE", help="For external: embeddings (.npz) or pair scores (.csv). One a fold."),
    ] = None,
    pretrained: Annotated[
        bool, Option("--pretrained", help="For external: the tool learned nothing from these vehicles.")
    ] = False,
    name: o.RowName = None,
    seed: o.Seed = None,
    cache: o.CacheDir = o.CACHE,
    device: o.Device = "auto",
) -> None:
    """Train a head from the cache, and print its rows."""
    from pipeline.cache.folder import Cache
    from pipeline.stages.report import report
    from pipeline.stages.score import score_external
    from pipeline.stages.train import train

    check_outputs([(out, MODEL)], sources or [])
    opened, head = Cache(cache), head.lower()
    if (head == "external") != bool(sources) or ((name or pretrained) and not sources):
        raise SameviewError("--head external needs --from FILE, and only it takes --from, --name or --pretrained.")
    if head in ("all", "external") and (out or option):
        raise SameviewError(f"--head {head} takes neither --out nor --option. Leave them out.")
    if sources:
        write_output(report(opened, results=[score_external(opened, sources, name, pretrained)]))
        return
    options = {key.strip().lower(): value for key, _, value in (text.partition("=") for text in option or [])}
    results = []
    for each in HEADS if head == "all" else [head]:
        trained = train(opened, each, options, epochs, out, seed or 0, device)
        log.info("Model: %s", trained.model)
        results.append(trained.result)
    write_output(report(opened, results=results))


@app.command()
def score(model: o.ModelFile, name: o.RowName = None, cache: o.CacheDir = o.CACHE, device: o.Device = "auto") -> None:
    """Add a model from another data set to this cache's report, with its threshold unchanged."""
    from pipeline.cache.folder import Cache
    from pipeline.stages.report import report
    from pipeline.stages.score import score_model

    opened = Cache(cache)
    write_output(report(opened, results=[score_model(opened, model, name, device)]))


@app.command()
def report(
    form: Annotated[
        Format | None,
        Option("--format", case_sensitive=False, help="Default: by the suffix of --out, or table."),
    ] = None,
    out: o.Out = None,
    cache: o.CacheDir = o.CACHE,
) -> None:
    """Print each trained head's accuracy on each split."""
    from pipeline.cache.folder import Cache
    from pipeline.stages.report import report

    suffix = out.suffix.lower() if out else ""
    chosen = form or next((name for name, suffixes in SUFFIXES.items() if suffix in suffixes), None)
    suffixes = SUFFIXES[chosen] if chosen else tuple(own[0] for own in SUFFIXES.values())
    check_outputs([(out, Kind("report", suffixes, opens_with("|".join(REPORT_OPENINGS))))])
    write_output(report(Cache(cache), chosen or "table"), out)


@app.command()
def demo(
    preset: Annotated[
        str | None, Option(parser=_preset, metavar="NAME", help="Default: aliked, or dense if the hub refuses that.")
    ] = None,
    vehicles: Annotated[int, Option(min=15, max=9999, help="How many to draw.")] = 150,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Run all four stages on a synthetic sample, in the folder `demo` of the cache."""
    from pipeline.execution.runner import Resources
    from pipeline.stages.demo import demo

    write_output(demo(cache / "demo", Resources(weights, device), preset, vehicles))
