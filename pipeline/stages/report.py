"""report and compare: the scores that training left, as tables."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from pipeline.cache.folder import Cache
from pipeline.cache.runs import Run
from pipeline.datasets.images import digest, read_bytes
from pipeline.errors import SameviewError
from pipeline.networks.presets import FLOAT32, INT8, PRESETS
from pipeline.protocol.pairs import TRAIN
from pipeline.reporting import grids, paper, tables
from pipeline.reporting.comparison import Comparison
from pipeline.reporting.results import Evaluation, Result
from pipeline.stages.results import named, saved_results


def _evaluation(run: Run, results: Sequence[Result] = (), each_seed: bool = False) -> Evaluation:
    held = run.pairs[run.pairs["split"] != TRAIN]
    shown = [replace(result, averaged=False) if each_seed else result for result in results or saved_results(run)]
    preset, backbone = run.networks.preset, run.networks.backbone
    if backbone.name != PRESETS[preset].backbone:
        preset += f"+{backbone.options.get('hub', backbone.name)}"
    precision = INT8 if any(network.in_int8 for network in run.networks.every) else FLOAT32
    return Evaluation(run.dataset, preset, held, run.numbers("vehicle")[held["images"]], shown, precision)


def report(cache: Cache, form: str = "table", results: Sequence[Result] = (), each_seed: bool = False) -> str:
    """Of every head trained on the current pairs, unless some results are given."""
    run = cache.run()
    evaluation = _evaluation(run, results, each_seed)
    if form != "html":
        return tables.FORMATS[form](tables.rows(evaluation))

    from pipeline.reporting.report_page import page

    def picture(image: int) -> Image.Image | bytes:
        """The file if it is still what was scored, and otherwise the cache's thumbnail."""
        record = run.dataset.records[image]
        with suppress(SameviewError):
            if digest(data := read_bytes(record.path)) == record.digest:
                return data
        return Image.fromarray(features("thumbnail", np.array(image)))

    with cache.reading():
        features = cache.stored(run.networks, run.dataset.digests).features
        return page(evaluation, picture)


def paper_report(caches: Sequence[Cache], form: str = "table", each_seed: bool = False) -> str:
    """The DRnet paper's tables, with a block for each cache's data set."""
    runs = [cache.run() for cache in caches]
    names = [paper.set_name(run.dataset) for run in runs]
    reports = {
        name if names.count(name) == 1 else f"{name} ({cache.root})": tables.rows(_evaluation(run, (), each_seed))
        for name, cache, run in zip(names, caches, runs)
    }
    found = paper.paper_tables(reports)
    if form in tables.RECORD_FORMATS:
        return tables.RECORD_FORMATS[form]([record for table in found for record in table.records()])
    laid_out, notes = [table.grid() for table in found], paper.notes(reports)
    if form != "html":
        return grids.WRITERS[form](laid_out, notes)

    from pipeline.reporting.report_page import tables_page

    return tables_page("; ".join(run.dataset.summary() for run in runs), laid_out, notes)


def compare(cache: Cache, name0: str, name1: str, as_json: bool = False) -> str:
    """A name stands for its row of the report, which may be a mean, or else for one seed of such a mean."""
    evaluation = _evaluation(cache.run())
    first, second = (named(evaluation.results, name) for name in (name0, name1))
    rows = {seeds[0].name: seeds for seeds in evaluation.rows}
    heads = rows.get(first.name, [first]), rows.get(second.name, [second])
    if {result.name for result in heads[0]} & {result.name for result in heads[1]}:
        raise SameviewError(f"{name0} and {name1} are the same row of the report. Name two different ones.")
    comparison = Comparison(evaluation, heads)
    return json.dumps(comparison.rows(), indent=1) + "\n" if as_json else str(comparison)
