"""Which of a preset's networks run in 8-bit integers."""

from dataclasses import replace

from pipeline.networks.entry import Matcher
from pipeline.networks.presets import FLOAT32, INT8, PRESETS, Network, Networks


def _may_take_int8(network: Network) -> bool:
    """Only on the weights whose accuracy it is known to keep. A matcher at full depth gives its authors' outputs."""
    entry = network.entry
    at_full_depth = isinstance(entry, Matcher) and network.options["layers"] == entry.layers
    return bool(entry.int8 and entry.int8.measured_on == network.weights and not at_full_depth)


def at_precision(networks: Networks, precision: str | None) -> Networks:
    """None is float32, as in a cache that has never been given a precision."""
    wanted = precision == INT8 and PRESETS[networks.preset].int8

    def at(network: Network) -> Network:
        return network.at(INT8 if wanted and _may_take_int8(network) else FLOAT32)

    return replace(networks, backbone=at(networks.backbone), matcher=networks.matcher and at(networks.matcher))
