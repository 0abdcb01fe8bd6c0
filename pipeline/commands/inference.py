"""verify and search: the commands that answer with a model."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from pipeline.commands import options as o
from pipeline.commands.outputs import (
    Kind,
    check_outputs,
    csv_kind,
    json_kind,
    opens_with,
    page_kind,
    picture_bytes,
    picture_kind,
    write_output,
)
from pipeline.errors import SameviewError, listing, log

if TYPE_CHECKING:
    from pipeline.inference.verifier import Verdict, Verifier

app = Typer()
Images = Annotated[Path, Argument(help="An image, a folder or a manifest.")]

VERDICT_COLUMNS = ("image0", "image1", "probability", "same")
MATCH_COLUMNS = ("query", "rank", "image", "probability", "same")
VERDICT = Kind("verdict", (".txt",), opens_with(r"(The same vehicle|Not the same vehicle|Undecided)[.:][^\n]*\n\Z"))
VERDICT_JSON = json_kind("verdict", "probability", "same", "reason")
VERDICTS = csv_kind("list of verdicts", VERDICT_COLUMNS)
PICTURE, EXPLANATIONS = picture_kind("explanation"), page_kind("explanation")
MATCHES = csv_kind("search", MATCH_COLUMNS)
MATCHES_BY_SUFFIX = {".html": page_kind("search"), ".htm": page_kind("search"), ".json": json_kind("search", "matches")}
MOST_EXPLAINED = {PICTURE: 16, EXPLANATIONS: 1000}  # pairs


def _verifier(model: Path | None, cache: Path, weights: Path | None, device: str, rate: float | None) -> "Verifier":
    from pipeline.inference.scoring import load_scorer
    from pipeline.inference.verifier import Verifier

    return Verifier(load_scorer(model, cache, weights, device), rate)


def _suffix(path: Path | None) -> str:
    return path.suffix.lower() if path else ""


def _explain(
    verifier: "Verifier", pairs: Sequence[tuple[str, str]], listed: bool, out: Path, kind: Kind
) -> list["Verdict | None"]:
    """Draws the pairs, and gives their verdicts. Only in a list may an image be unreadable."""
    from pipeline.reporting.explain import stacked
    from pipeline.reporting.pages import data_url, render

    verdicts, rows, pictures = [], [], []
    explained = verifier.explain_pairs(pairs) if listed else [verifier.explain(*pairs[0])]
    for pair, answer in zip(pairs, explained, strict=True):
        verdicts.append(answer[0] if answer else None)
        if answer and kind is EXPLANATIONS:
            rows.append((*pair, answer[0], data_url(answer[1])))
        elif answer:
            pictures.append(answer[1])
    if rows:
        write_output(render("explanations.html", model=verifier.model, pairs=rows), out)
    elif pictures:
        write_output(picture_bytes(stacked(pictures), kind, out), out)
    else:
        log.warning("There is no pair to draw, so %s is not written.", out)
    return verdicts


def _verdict_table(names: Sequence[tuple[str, str]], verdicts: Sequence["Verdict | None"]) -> str:
    from pipeline.reporting.csv_text import csv_text

    if flawed := [f"{a}, {b}: {v.reason}" for (a, b), v in zip(names, verdicts) if v and v.reason]:
        log.warning(f"{len(flawed):,} pairs cannot be compared, and count as not the same:%s", listing(flawed))
    if unread := verdicts.count(None):
        log.warning(f"{unread:,} pairs have an unreadable image, and their answers are left empty.")
    answers = ((verdict.probability, int(verdict.same)) if verdict else ("", "") for verdict in verdicts)
    return csv_text(VERDICT_COLUMNS, ((*pair, *answer) for pair, answer in zip(names, answers)), guard="./")


@app.command()
def verify(
    a: Annotated[Path | None, Argument(help="One image.")] = None,
    b: Annotated[Path | None, Argument(help="The other.")] = None,
    model: o.ModelOrBuiltIn = None,
    pairs: Annotated[Path | None, Option(metavar="FILE", help="A CSV file with image0 and image1.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    explain: Annotated[Path | None, Option(metavar="FILE", help="Draw the evidence in a picture or a page.")] = None,
    false_accept_rate: o.FalseAcceptRate = None,
    out: o.Out = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Say whether two images, or each pair in a list, show the same vehicle."""
    from pipeline.datasets.pair_lists import read_image_rows

    if (a if pairs else not b) or (pairs and as_json):
        raise SameviewError("Give two images, or else --pairs FILE without --json.")
    as_json = as_json or _suffix(out) == ".json"
    drawn = EXPLANATIONS if _suffix(explain) in EXPLANATIONS.suffixes else PICTURE
    written = VERDICTS if pairs else VERDICT_JSON if as_json else VERDICT
    check_outputs([(explain, drawn), (out, written)], [a, b, pairs, model])

    rows = read_image_rows(pairs, "image0", "image1") if pairs else []
    paths = [(first.path, second.path) for first, second in rows] if pairs else [(str(a), str(b))]
    if explain and len(paths) > MOST_EXPLAINED[drawn]:
        raise SameviewError(
            f"{pairs} has {len(paths):,} pairs. --explain draws up to {MOST_EXPLAINED[PICTURE]} in a picture, and "
            f"{MOST_EXPLAINED[EXPLANATIONS]:,} in an .html page."
        )
    verifier = _verifier(model, cache, weights, device, false_accept_rate)
    if explain:
        verdicts = _explain(verifier, paths, bool(pairs), explain, drawn)
    else:
        verdicts = verifier.verify_pairs(paths) if pairs else [verifier.verify(*paths[0])]
    if pairs:
        answer = _verdict_table([(first.name, second.name) for first, second in rows], verdicts)
    else:
        answer = f"{json.dumps(vars(verdicts[0])) if as_json else verdicts[0]}\n"
    write_output(answer, out)


@app.command()
def search(
    query: Images,
    gallery: Images,
    model: o.ModelOrBuiltIn = None,
    top: Annotated[int, Option(min=1, metavar="K", help="Rows for each query.")] = 5,
    one_to_one: Annotated[
        bool, Option("--one-to-one", help="Use each image once, and print accepted pairs only.")
    ] = False,
    false_accept_rate: Annotated[
        float | None, Option(metavar="RATE", help="The share of queries that may get a false match, such as 0.01.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write here: .csv, .json, or .html with the crops.")
    ] = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Find each query's vehicle in a gallery. Prints CSV."""
    kind = MATCHES_BY_SUFFIX.get(_suffix(out), MATCHES)
    check_outputs([(out, kind)], [query, gallery, model])
    verifier = _verifier(model, cache, weights, device, false_accept_rate)
    matches = verifier.search(query, gallery, top=top, one_to_one=one_to_one)
    if kind is MATCHES:
        from pipeline.reporting.csv_text import csv_text

        write_output(
            csv_text(MATCH_COLUMNS, ((m.query, m.rank, m.image, m.probability, int(m.same)) for m in matches)), out
        )
    elif ".json" in kind.suffixes:
        write_output(json.dumps({"model": verifier.model, "matches": list(map(asdict, matches))}) + "\n", out)
    else:
        from pipeline.reporting.search_page import page

        write_output(page(matches, verifier.model), out)
