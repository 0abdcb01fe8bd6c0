"""demo: all four stages on a synthetic sample, in a cache of its own."""

from pathlib import Path

from pipeline.cache.folder import Cache
from pipeline.datasets.layouts import SYNTHETIC_MARK
from pipeline.datasets.synthetic import draw_sample
from pipeline.errors import SameviewError, log
from pipeline.execution.runner import Resources
from pipeline.networks.locating import WeightsUnavailable, locate
from pipeline.networks.presets import PRESETS
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.report import report
from pipeline.stages.train import train

DEMO_HEADS = ("ratio", "drnet", "boost-ksvd", "fusion")


def _preset(weights: Path | None) -> str:
    try:
        for name in (PRESETS["aliked"].detector, PRESETS["aliked"].matcher):
            locate(str(name), weights)
    except WeightsUnavailable:
        log.warning("The hub did not serve ALIKED and LightGlue, so this demo uses the dense preset.")
        return "dense"
    return "aliked"


def demo(folder: Path, resources: Resources, preset: str | None, vehicles: int) -> str:
    sample, cache = folder / "sample", Cache(folder)
    if (sample / "manifest.csv").exists() and not (sample / SYNTHETIC_MARK).exists():
        raise SameviewError(f"{sample} holds a data set that the demo did not draw. Give another --cache.")
    draw_sample(sample, vehicles)
    log.info("Drew %d synthetic vehicles in %s.", vehicles, sample)
    extract(sample, cache, resources, preset or _preset(cache.weights(resources.weights)))
    match(cache, resources, MatchOptions())
    for head in DEMO_HEADS:
        train(cache, head, {}, out=folder / f"{head}.safetensors", device=resources.device)
    log.info("The models are in %s.", folder)
    return report(cache)
