"""extract: images to features in HDF5."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.cache.filling import fill_images
from pipeline.cache.folder import Cache
from pipeline.cache.indexing import index_dataset, require_images
from pipeline.datasets.records import Dataset
from pipeline.errors import log
from pipeline.execution.runner import Resources
from pipeline.networks import weights
from pipeline.networks.backbones.choice import BackboneChoice
from pipeline.networks.precision import at_precision
from pipeline.networks.presets import PRESETS
from pipeline.stages.choices import backbone_choice, precision_choice

DEFAULT_PRESET = "paper"


def extract(
    data: Path,
    cache: Cache,
    resources: Resources,
    preset: str | None = None,
    size: int | None = None,
    points: int | None = None,
    levels: Sequence[str] = (),
    backbone: BackboneChoice | None = None,
    precision: str | None = None,
) -> Dataset:
    """Without a preset, goes on with the cache's last one, or starts with the default. So too for the rest."""
    with cache.writing():
        dataset = index_dataset(data, cache.root, levels)
        last = cache.state.extract.networks if cache.state.extract else None
        if last and not preset:
            preset = last.preset
            has_detector = preset in PRESETS and PRESETS[preset].detector
            options = last.detector.options if last.detector and has_detector else {}
            size, points = size or options.get("size"), points or options.get("points")
        resources = cache.adopt_weights(resources)
        backbone = backbone_choice(cache.state.backbone, backbone or BackboneChoice())
        networks = weights.for_extraction(preset or DEFAULT_PRESET, size, points, resources.weights, last, backbone)
        precision = precision_choice(cache, networks, precision)
        networks = at_precision(networks, precision)
        cache.state = replace(cache.state, backbone=backbone, precision=precision)
        log.info("Preset %s%s.", networks.preset, ", in int8" if networks.backbone.in_int8 else "")
        # Saved before the work, so that `prune` keeps the shards of a run that was cut short.
        cache.save_dataset(dataset, networks)
        if unreadable := fill_images(cache, networks, [(r.path, r.digest) for r in dataset.records], resources):
            dataset = require_images(dataset.without(unreadable))
            cache.save_dataset(dataset, networks)
    return dataset
