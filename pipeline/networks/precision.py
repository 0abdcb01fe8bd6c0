"""Whether a preset's networks run in float32 or in 8-bit integers. The backbone's choice decides for both."""

from collections.abc import Callable
from dataclasses import replace

from pipeline.errors import SameviewError, log
from pipeline.networks.entry import Matcher
from pipeline.networks.presets import FLOAT32, INT8, PRESETS, Network, Networks


def _keeps_accuracy(network: Network) -> bool:
    return bool(network.entry.int8 and network.entry.int8.measured_on == network.weights)


def backbone_precision(
    exact: Networks, asked: str | None, last: Networks | None, is_stored: Callable[[Network], bool]
) -> str:
    """What is asked for, or else what the cache already has, or else the preset's own."""
    backbone, quick = exact.backbone, exact.backbone.at(INT8)
    if asked == INT8 and not backbone.entry.int8:
        raise SameviewError("Of the backbones, only the presets' ResNet-50 runs in int8. Leave out --precision.")
    if asked == INT8 and not _keeps_accuracy(backbone):
        log.warning("int8 is measured on the hub's ResNet-50 alone, and may ruin the features of other weights.")
    if asked:
        return asked
    if last and (last.preset, last.backbone) == (exact.preset, quick):
        return INT8
    if not (PRESETS[exact.preset].int8 and _keeps_accuracy(backbone)):
        return FLOAT32
    was_last = last and (last.preset, last.backbone) == (exact.preset, backbone)
    if was_last or (all(map(is_stored, exact.extractors)) and not is_stored(quick)):
        log.info("Keeping float32, in which this cache has its features. On a CPU, --precision int8 is quicker.")
        return FLOAT32
    return INT8


def matcher_precision(matcher: Network, backbone: Network) -> str:
    """At its full depth, a matcher gives its authors' very outputs."""
    assert isinstance(matcher.entry, Matcher)
    is_shortened = matcher.options["layers"] < matcher.entry.layers
    return INT8 if backbone.in_int8 and is_shortened and _keeps_accuracy(matcher) else FLOAT32


def in_float32(networks: Networks) -> Networks:
    matcher = networks.matcher and networks.matcher.at(FLOAT32)
    return replace(networks, backbone=networks.backbone.at(FLOAT32), matcher=matcher)
