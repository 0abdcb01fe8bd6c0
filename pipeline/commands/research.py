"""rank, compare and export: the figures and files that go beyond the report."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from pipeline.commands import options as o
from pipeline.commands.outputs import Kind, check_outputs, csv_kind, json_kind, opens_with, write_output
from pipeline.errors import SameviewError

app = Typer()
Format = StrEnum("Format", ["table", "json"])
Form = Annotated[Format | None, Option("--format", case_sensitive=False, help="Default: by --out's suffix, or table.")]
Row = Annotated[str, Argument(help="A row of the report, such as drnet,k=8.")]

RANKING = Kind("ranking", (".txt",), opens_with(r"mAP \S+, rank-1 \S+, rank-5 \S+\n\S+ queries, \S+ gallery images; "))
RANKING_JSON = json_kind("ranking", "map", "rank1", "rank5", "queries_without_match")
COMPARISON = Kind("comparison", (".txt",), opens_with(r"test +pairs +[^\n]+ difference +95% interval +p +real\n"))
COMPARISON_JSON = json_kind("comparison", "head0", "head1", "difference", "real")


def _wants_json(form: Format | None, out: Path | None) -> bool:
    return form == "json" if form else bool(out and out.suffix.lower() == ".json")


@app.command()
def rank(
    data: o.Data,
    model: o.ModelOrBuiltIn = None,
    source: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Another tool's embeddings (.npz), in place of a model.")
    ] = None,
    shortlist: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Images that the model scores for a query. Default: as many as is affordable."),
    ] = None,
    levels: o.Levels = None,
    form: Form = None,
    out: o.Out = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Print a model's mAP, rank-1 and rank-5 on a labelled data set."""
    from pipeline.cache.folder import Cache
    from pipeline.inference.scoring import load_scorer
    from pipeline.stages.rank import rank_embeddings, rank_model

    if source and (model or shortlist):
        raise SameviewError("--from ranks every image by its embedding. Leave out --model and --shortlist.")
    as_json = _wants_json(form, out)
    check_outputs([(out, RANKING_JSON if as_json else RANKING)], [data, model, source])
    if source:
        ranking = rank_embeddings(data, source, Cache(cache), o.names(levels))
    else:
        ranking = rank_model(data, load_scorer(model, cache, weights, device), o.names(levels), shortlist)
    write_output(f"{json.dumps(ranking.fields(), indent=1) if as_json else ranking}\n", out)


@app.command()
def compare(head0: Row, head1: Row, form: Form = None, out: o.Out = None, cache: o.CacheDir = o.CACHE) -> None:
    """Say whether two heads' accuracies really differ, by resampling the test vehicles."""
    from pipeline.cache.folder import Cache
    from pipeline.stages.report import compare

    as_json = _wants_json(form, out)
    check_outputs([(out, COMPARISON_JSON if as_json else COMPARISON)])
    write_output(compare(Cache(cache), head0, head1, as_json), out)


@app.command()
def export(
    head: Annotated[str | None, Option(metavar="ROW", help="One row of the report. Default: all.")] = None,
    out: o.Out = None,
    cache: o.CacheDir = o.CACHE,
) -> None:
    """Write each head's scores on the validation and test pairs, as CSV."""
    from pipeline.reporting.csv_text import csv_text
    from pipeline.stages.reader import Score, open_cache

    check_outputs([(out, csv_kind("list of scores", Score._fields))])
    scores = open_cache(cache).scores(head)
    lines = ((int(cell) if isinstance(cell, bool) else cell for cell in score) for score in scores)
    write_output(csv_text(Score._fields, lines), out)
