"""train, score and report: the commands that turn cached pairs into results."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from pipeline.commands import options as o
from pipeline.commands.outputs import MODEL, Kind, check_outputs, opens_with, write_output
from pipeline.errors import SameviewError, log
from pipeline.heads import FROM_IMAGES, HEADS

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
    r"% sameview report: ",
    r"Table \d\. Test accuracy \(%\) [^\n]+\n\n(\| )?data set[ |]+test[ |]",
    r"table,data,head,seeds,easy,",
    r'\[\s*\{\s*"table": \d,\s+"data": [^\n]+\s+"head": ',
    r"(\| |\\begin\{tabular\}\S+\n\\hline\n)?head[ ,|&]+split[ ,|&]+preset[ ,|&]",
    r'\[\s*\{\s*"head": [^\n]+\s+"split": [^\n]+\s+"preset": ',
    r'.*(<meta name="generator" content="sameview report">|<title>sameview report</title>)',
)


@app.command()
def train(
    head: Annotated[str, Option(metavar="NAME", help=f"{', '.join(HEADS)}, external, or all.")] = "fusion",
    option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A head's option. Repeatable.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="For the neural heads. Default: suits the pool.")] = None,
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
    seeds: Annotated[
        int | None,
        Option(min=1, max=100, metavar="N", help="Report the mean of N seeds from --seed on. Finished ones are kept."),
    ] = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Train a head from the cache, and print its rows."""
    from pipeline.cache.folder import Cache
    from pipeline.stages.report import report
    from pipeline.stages.score import score_external
    from pipeline.stages.train import train, train_seeds

    check_outputs([(out, MODEL)], sources or [])
    opened, head = Cache(cache), head.lower()
    if (head == "external") != bool(sources) or ((name or pretrained) and not sources):
        raise SameviewError("--head external needs --from FILE, and only it takes --from, --name or --pretrained.")
    if head in ("all", "external") and (out or option):
        raise SameviewError(f"--head {head} takes neither --out nor --option. Leave them out.")
    if sources and seeds:
        raise SameviewError("--head external trains nothing, so it has no seeds. Leave out --seeds.")
    if sources:
        write_output(report(opened, results=[score_external(opened, sources, name, pretrained)]))
        return
    options = {key.strip().lower(): value for key, _, value in (text.partition("=") for text in option or [])}
    results, heads, first = [], [head], seed or 0
    if head == "all":
        heads = [each for each in HEADS if each not in FROM_IMAGES]
        log.info("Leaving out %s, which train from the images. Name each with --head.", ", ".join(FROM_IMAGES))
    for each in heads:
        if seeds:
            results += train_seeds(opened, each, options, range(first, first + seeds), epochs, out, device, weights)
        else:
            trained = train(opened, each, options, epochs, out, first, device, weights)
            log.info("Model: %s", trained.model)
            results.append(trained.result)
    write_output(report(opened, results=results))


@app.command()
def score(
    model: o.ModelFile,
    name: o.RowName = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Add a model from another data set to this cache's report, with its threshold unchanged."""
    from pipeline.cache.folder import Cache
    from pipeline.stages.report import report
    from pipeline.stages.score import score_model

    opened = Cache(cache)
    write_output(report(opened, results=[score_model(opened, model, name, device, weights)]))


@app.command()
def report(
    form: Annotated[
        Format | None,
        Option("--format", case_sensitive=False, help="Default: by the suffix of --out, or table."),
    ] = None,
    paper: Annotated[bool, Option("--paper", help="Methods against Easy and Hard, as in the DRnet paper.")] = False,
    also: Annotated[
        list[Path] | None, Option(metavar="DIR", help="For --paper: another data set's cache. Repeatable.")
    ] = None,
    each_seed: Annotated[bool, Option("--each-seed", help="A row for each seed, in place of their mean.")] = False,
    out: o.Out = None,
    cache: o.CacheDir = o.CACHE,
) -> None:
    """Print each trained head's accuracy on each split."""
    from pipeline.cache.folder import Cache
    from pipeline.stages.report import paper_report, report

    if also and not paper:
        raise SameviewError("--also adds a data set to the paper's tables. Give --paper too.")
    suffix = out.suffix.lower() if out else ""
    chosen = form or next((name for name, suffixes in SUFFIXES.items() if suffix in suffixes), None)
    suffixes = SUFFIXES[chosen] if chosen else tuple(own[0] for own in SUFFIXES.values())
    check_outputs([(out, Kind("report", suffixes, opens_with("|".join(REPORT_OPENINGS))))])
    if paper:
        caches = [Cache(folder) for folder in (cache, *(also or []))]
        write_output(paper_report(caches, chosen or "table", each_seed), out)
    else:
        write_output(report(Cache(cache), chosen or "table", each_seed=each_seed), out)
