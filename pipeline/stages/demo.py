"""demo: all four stages, the built-in model and a traffic study, on synthetic vehicles and in a cache of its own."""

from pathlib import Path

from pipeline.cache.folder import Cache
from pipeline.cache.state import MatchOptions
from pipeline.datasets.layouts import SYNTHETIC_MARK
from pipeline.datasets.synthetic import draw_sample
from pipeline.datasets.synthetic_study import draw_study
from pipeline.errors import SameviewError, log
from pipeline.execution.runner import Resources
from pipeline.inference.verifier import Verifier
from pipeline.networks.locating import WeightsUnavailable, locate
from pipeline.networks.presets import PRESETS
from pipeline.reporting.explain import stacked
from pipeline.reporting.study_page import page
from pipeline.stages.extract import extract
from pipeline.stages.match import match
from pipeline.stages.report import report
from pipeline.stages.train import train
from pipeline.storage.files import write_bytes

DEMO_HEADS = ("ratio", "drnet", "boost-ksvd", "fusion")


def _preset(weights: Path | None) -> str:
    try:
        for name in (PRESETS["aliked"].detector, PRESETS["aliked"].matcher):
            locate(str(name), weights)
    except WeightsUnavailable:
        log.warning("The hub did not serve ALIKED and LightGlue, so this demo uses the dense preset.")
        return "dense"
    return "aliked"


def _draw_in(folder: Path) -> Path:
    if (folder / "manifest.csv").exists() and not (folder / SYNTHETIC_MARK).exists():
        raise SameviewError(f"{folder} holds a data set that the demo did not draw. Give another --cache.")
    return folder


def _stages(sample: Path, cache: Cache, resources: Resources, preset: str | None) -> str:
    extract(sample, cache, resources, preset or _preset(cache.weights(resources.weights)))
    match(cache, resources, MatchOptions())
    for head in DEMO_HEADS:
        train(cache, head, {}, out=cache.root / f"{head}.safetensors", device=resources.device)
    log.info("The models are in %s.", cache.root)
    return report(cache)


def _built_in(verifier: Verifier, sample: Path, folder: Path, vehicles: int) -> str:
    """Two verdicts with their picture, and a study with its page."""
    crops, others = (sorted((sample / camera).iterdir()) for camera in ("camera1", "camera2"))
    pairs = [(crops[0], others[0]), (crops[0], others[1])]
    verdicts, pictures = zip(*(verifier.explain(*pair) for pair in pairs))
    stacked(pictures).save(folder / "why.png")
    lines = [f"camera1/{a.name} and camera2/{b.name}: {verdict}" for (a, b), verdict in zip(pairs, verdicts)]

    study = verifier.link(*draw_study(_draw_in(folder / "study"), vehicles))
    write_bytes(folder / "study.html", page(study, folder.resolve()).encode())
    return "\n".join(
        [
            f"\nWith no training, by the model {verifier.model}:",
            *lines,
            f"The evidence is in {folder / 'why.png'}.",
            "\nA SYNTHETIC traffic study, with simulated tracks and times, a queue, and half of the vehicles through:",
            str(study),
            f"Its travel times and links are in {folder / 'study.html'}.\n",
        ]
    )


def demo(folder: Path, resources: Resources, preset: str | None, vehicles: int) -> str:
    sample, cache = _draw_in(folder / "sample"), Cache(folder)
    draw_sample(sample, vehicles)
    log.info("Drew %d synthetic vehicles in %s.", vehicles, sample)
    table = _stages(sample, cache, resources, preset)
    try:
        verifier = Verifier.load(weights=resources.weights, device=resources.device, cache=folder)
    except WeightsUnavailable as error:
        log.warning("The demo leaves out the built-in model and the study. %s", error)
        return table
    return table + _built_in(verifier, sample, folder, vehicles)
