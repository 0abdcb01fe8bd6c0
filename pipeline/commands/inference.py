"""The commands that put a trained model to use."""

import io
import json
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from pipeline.commands import options as o
from pipeline.errors import SameviewError, log

if TYPE_CHECKING:
    from pipeline.inference.verifier import Verifier

app = Typer()
Images = Annotated[Path, Argument(help="An image, a folder or a manifest.")]
PICTURES = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def _verifier(model: Path, cache: Path, weights: Path | None, device: str, rate: float | None) -> "Verifier":
    from pipeline.cache.folder import Cache
    from pipeline.execution.runner import Resources
    from pipeline.heads.model import Model
    from pipeline.inference.verifier import Verifier

    return Verifier(Model.load(model), Resources(Cache(cache).weights(weights), device), cache, rate)


@app.command()
def verify(
    model: o.ModelFile,
    a: Annotated[Path | None, Argument(help="One image.")] = None,
    b: Annotated[Path | None, Argument(help="The other.")] = None,
    pairs: Annotated[Path | None, Option(metavar="FILE", help="A CSV file with image0 and image1.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    explain: Annotated[Path | None, Option(metavar="PICTURE", help="Draw the evidence in this file.")] = None,
    false_accept_rate: o.FalseAcceptRate = None,
    out: o.Out = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Say whether two images, or each pair in a list, show the same vehicle."""
    from pipeline.datasets.manifest import read_image_rows
    from pipeline.reporting.tables import csv_text
    from pipeline.storage.files import write_bytes

    o.refuse_overwriting([explain, out], [a, b, pairs, model])
    if pairs and not (a or explain or as_json):
        rows = read_image_rows(pairs, "image0", "image1")
        verifier = _verifier(model, cache, weights, device, false_accept_rate)
        verdicts = verifier.verify_pairs((first.path, second.path) for first, second in rows)
        if blank := sum(bool(verdict and verdict.reason) for verdict in verdicts):
            log.warning(f"{blank:,} pairs have a featureless image, and count as not the same.")
        if unread := verdicts.count(None):
            log.warning(f"{unread:,} pairs have an unreadable image, and their answers are left empty.")
        lines = (
            (first.name, second.name, *((verdict.probability, int(verdict.same)) if verdict else ("", "")))
            for (first, second), verdict in zip(rows, verdicts)
        )
        return o.emit(csv_text(["image0", "image1", "probability", "same"], lines, guard="./"), out)
    if pairs or not (a and b):
        raise SameviewError("Give two images, or else --pairs FILE without --json and --explain.")
    if explain and explain.suffix.lower() not in PICTURES:
        raise SameviewError(f"--explain is {explain}. Give a name that ends in {', '.join(PICTURES)}.")

    verifier = _verifier(model, cache, weights, device, false_accept_rate)
    if explain:
        verdict, picture = verifier.explain(a, b)
        picture.save(buffer := io.BytesIO(), PICTURES[explain.suffix.lower()])
        write_bytes(explain, buffer.getvalue())
    else:
        verdict = verifier.verify(a, b)
    o.emit(f"{json.dumps(asdict(verdict)) if as_json else verdict}\n", out)
    return None


@app.command()
def search(
    query: Images,
    gallery: Images,
    model: o.ModelFile,
    top: Annotated[int, Option(min=1, metavar="K", help="Rows for each query.")] = 5,
    one_to_one: Annotated[
        bool, Option("--one-to-one", help="Use each image once, and print accepted pairs only.")
    ] = False,
    false_accept_rate: Annotated[
        float | None, Option(metavar="RATE", help="The share of queries that may get a false match, such as 0.01.")
    ] = None,
    out: o.Out = None,
    cache: o.CacheDir = o.CACHE,
    weights: o.Weights = None,
    device: o.Device = "auto",
) -> None:
    """Find each query's vehicle in a gallery. Prints CSV."""
    from pipeline.inference.verifier import Match
    from pipeline.reporting.tables import csv_text

    o.refuse_overwriting([out], [query, gallery, model])
    verifier = _verifier(model, cache, weights, device, false_accept_rate)
    matches = verifier.search(query, gallery, top=top, one_to_one=one_to_one)
    lines = ((*astuple(match)[:-1], int(match.same)) for match in matches)
    o.emit(csv_text([field.name for field in fields(Match)], lines), out)
