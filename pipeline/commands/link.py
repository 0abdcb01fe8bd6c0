"""The command that links two cameras' tracks."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from pipeline.commands import options as o
from pipeline.commands.outputs import Kind, check_outputs, csv_kind, json_kind, page_kind, write_output
from pipeline.errors import SameviewError, log

app = Typer()
CAMERA = "a manifest, a folder of track folders, or a folder of crops."


def _kinds(as_json: bool) -> list[Kind]:
    """Of --out, --summary, --report and --manifest."""
    from pipeline.reporting.study import INTERVAL_COLUMNS, LINK_COLUMNS, MANIFEST_COLUMNS, REVIEWED

    table = replace(csv_kind("summary", INTERVAL_COLUMNS), suffixes=(".csv", ".json"))
    return [
        csv_kind("list of links", LINK_COLUMNS),
        json_kind("summary", "through_share") if as_json else table,
        page_kind("study"),
        csv_kind("manifest of reviewed links", MANIFEST_COLUMNS, row=lambda cells: cells[1].startswith(REVIEWED)),
    ]


@app.command()
def link(
    a: Annotated[Path, Argument(help=f"The camera that vehicles pass first: {CAMERA}")],
    b: Annotated[Path, Argument(help="The camera that they pass next.")],
    travel: Annotated[
        str | None, Option(metavar="MIN..MAX", help="Link only these travel times, such as 30s..10m. Default: any.")
    ] = None,
    interval: Annotated[str, Option(metavar="TIME", help="The length of the summary's intervals.")] = "15m",
    summary: Annotated[Path | None, Option(metavar="FILE", help="Write the table by interval: .csv or .json.")] = None,
    report: Annotated[Path | None, Option(metavar="PAGE", help="Write an HTML page, to review the links in.")] = None,
    reviewed: Annotated[Path | None, Option(metavar="FILE", help="Honour the decisions that the page saved.")] = None,
    manifest: Annotated[
        Path | None, Option(metavar="FILE", help="Write the pairs that --reviewed accepts as a manifest to train on.")
    ] = None,
    date_order: Annotated[
        str | None, Option(metavar="dmy|mdy|ymd", help="The order of day, month and year in 03/04/26.")
    ] = None,
    clock_offset: Annotated[
        str, Option(metavar="TIME", help="How far B's clock is ahead of A's, such as 90s, or -2m if behind.")
    ] = "0s",
    model: o.ModelOrBuiltIn = None,
    out: o.Out = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
    scheduler: o.Scheduler = None,
) -> None:
    """Find the vehicles that passed both cameras, and their travel times. Prints CSV."""
    from pipeline.inference.link import link
    from pipeline.inference.scoring import load_scorer
    from pipeline.reporting import study as tables
    from pipeline.reporting.study_page import page

    if manifest and not reviewed:
        raise SameviewError("--manifest holds the pairs that you accepted. Give their file as --reviewed too.")
    as_json = bool(summary and summary.suffix.lower() == ".json")
    check_outputs(zip([out, summary, report, manifest], _kinds(as_json)), [a, b, reviewed, model])

    study = link(
        load_scorer(model, cache, weights, device, scheduler),
        a,
        b,
        travel=travel,
        interval=interval,
        reviewed=reviewed,
        date_order=date_order,
        clock_offset=clock_offset,
    )
    if manifest and not any(study.decisions.values()):
        raise SameviewError(f"{reviewed} accepts no pair, so {manifest} would be empty. Leave out --manifest.")
    log.info("%s", study)
    if summary:
        write_output(tables.summary_json(study) if as_json else tables.summary_csv(study), summary)
    if report:
        write_output(page(study, report.resolve().parent), report)
    if manifest:
        write_output(tables.manifest_csv(study), manifest)
    write_output(tables.links_csv(study), out)
