"""The commands that build a cache and its report."""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from pipeline.commands import options as o
from pipeline.commands.outputs import MODEL, Kind, check_outputs, csv_kind, opens_with, write_output
from pipeline.errors import SameviewError, log
from pipeline.heads import HEADS

if TYPE_CHECKING:
    from pipeline.protocol.splits import Protocol

app = Typer()
Preset = StrEnum("Preset", ["paper", "aliked", "dense"])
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


def _protocol(train_pairs: int | None, easy_types: str | None, seed: int | None, folds: int | None) -> "Protocol":
    from pipeline.protocol.splits import Protocol

    types = tuple(sorted(filter(None, map(str.strip, (easy_types or "").split(",")))))
    return Protocol(train_pairs, types, seed or 0, folds or 1)


@app.command()
def extract(
    data: o.Data,
    preset: Annotated[Preset | None, Option(case_sensitive=False, help="Default: the cache's last, or paper.")] = None,
    size: Annotated[int | None, Option(min=1, help="The side of the square that the detector sees.")] = None,
    points: Annotated[int | None, Option(min=1, help="Keypoints for each image. Default: 256.")] = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
) -> None:
    """Store each image's keypoints and ResNet-50 features."""
    from pipeline.cache.folder import Cache
    from pipeline.execution.runner import Resources
    from pipeline.stages.extract import extract

    extract(data, Cache(cache), Resources(weights, device, scheduler), preset and preset.value, size, points)


@app.command()
def pairs(
    data: o.Data,
    out: o.Out = None,
    train_pairs: o.TrainPairs = None,
    easy_types: o.EasyTypes = None,
    seed: o.Seed = None,
    cache: o.CacheDir = o.CACHE,
) -> None:
    """Write the protocol's pairs as CSV. Runs no network."""
    from pipeline.cache.folder import Cache
    from pipeline.reporting.tables import csv_text
    from pipeline.stages.pairs import pair_rows

    check_outputs([(out, PAIRS)], [data, data / "manifest.csv"])
    rows = pair_rows(data, _protocol(train_pairs, easy_types, seed, 1), Cache(cache))
    write_output(csv_text(PAIR_COLUMNS, rows), out)


@app.command()
def match(
    train_pairs: o.TrainPairs = None,
    easy_types: o.EasyTypes = None,
    seed: o.Seed = None,
    folds: Annotated[int | None, Option(min=1, max=50, metavar="K", help="Cross-validate by vehicle.")] = None,
    pairs: Annotated[Path | None, Option(metavar="FILE", help="Your own pairs, as `pairs` writes them.")] = None,
    layers: Annotated[int | None, Option(min=1, help="LightGlue's layers. Default: the preset's.")] = None,
    k: Annotated[int | None, Option("--k", min=1, help="Descriptors to keep of each image. Default: 32.")] = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
) -> None:
    """Draw pairs, and match those that the cache lacks. The pairs, layers and k stay until you change them."""
    from pipeline.cache.folder import Cache
    from pipeline.execution.runner import Resources
    from pipeline.stages.match import MatchOptions, match

    drawn = any(given is not None for given in (train_pairs, easy_types, seed, folds))
    protocol = _protocol(train_pairs, easy_types, seed, folds) if drawn else None
    options = MatchOptions(protocol, str(pairs.absolute()) if pairs else None, layers, k)
    match(Cache(cache), Resources(weights, device, scheduler), options)


@app.command()
def train(
    head: Annotated[str, Option(metavar="NAME", help=f"{', '.join(HEADS)}, external, or all.")] = "fusion",
    option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A head's option. Repeatable.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="For drnet and bot. Default: suits the pool.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write the model here.")] = None,
    source: Annotated[
        Path | None,
        Option("--from", metavar="FILE", help="For external: embeddings (.npz) or pair scores (.csv)."),
    ] = None,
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

    check_outputs([(out, MODEL)], [source])
    opened, head = Cache(cache), head.lower()
    if (head == "external") != bool(source) or (name and not source):
        raise SameviewError("--head external needs --from FILE, and no other head takes --from or --name.")
    if head in ("all", "external") and (out or option):
        raise SameviewError(f"--head {head} takes neither --out nor --option. Leave them out.")
    results = [score_external(opened, source, name)] if source else []
    for each in [] if source else HEADS if head == "all" else [head]:
        options = {key.strip().lower(): value for key, _, value in (text.partition("=") for text in option or [])}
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
        Preset | None, Option(case_sensitive=False, help="Default: aliked, or dense if the hub refuses that.")
    ] = None,
    vehicles: Annotated[int, Option(min=15, max=9999, help="How many to draw.")] = 150,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Run all four stages on a synthetic sample, in the folder `demo` of the cache."""
    from pipeline.execution.runner import Resources
    from pipeline.stages.demo import demo

    write_output(demo(cache / "demo", Resources(weights, device), preset and preset.value, vehicles))
