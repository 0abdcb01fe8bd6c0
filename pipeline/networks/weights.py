"""Giving networks their weights, and telling one set of weights from another."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pipeline.errors import SameviewError, listing, log
from pipeline.networks import backbones, notes
from pipeline.networks.backbones.choice import BackboneChoice
from pipeline.networks.entry import Arrays, GivenBackbone, Module, Options
from pipeline.networks.locating import WeightsUnavailable, download, downloads, locate, unknown_files
from pipeline.networks.precision import at_precision
from pipeline.networks.presets import (
    FLOAT32,
    PRESETS,
    LearnedNetwork,
    Network,
    Networks,
    detector_options,
    matcher_options,
)
from pipeline.networks.table import NETWORKS
from pipeline.storage.files import arrays_fingerprint, checksum


def _fingerprint(name: str, path: Path) -> str:
    """Of the file's tensors. The same bytes are loaded only once, and an unchanged file is not even read again."""

    def load() -> str:
        from pipeline.networks.loading import load_weights

        entry = NETWORKS[name]
        found = load_weights(entry, path)[1]
        if entry.source and entry.source.notice:
            log.warning(entry.source.notice)
        return found

    return notes.while_unchanged(name, [path], lambda: notes.once(f"{name}-{checksum(path)}", load))


def _tell(name: str, path: Path, folder: Path | None) -> None:
    log.info("Weights of %s: %s", name, path)
    if folder and NETWORKS[name].source and not path.is_relative_to(folder) and (unknown := unknown_files(folder)):
        log.warning("Those of %s are the hub's. No network has these names in %s:%s", name, folder, listing(unknown))


def identify(name: str, folder: Path | None) -> str:
    """The fingerprint of the weights that this network gets now, or nothing if it has none. Says which file it is."""
    if not NETWORKS[name].source:
        return ""
    path = locate(name, folder)
    _tell(name, path, folder)
    return _fingerprint(name, path)


def network(
    name: str, folder: Path | None, options: Options | None = None, arrays: Arrays | None = None, reads: str = ""
) -> Network:
    """An entry of the table with its weights. A learned one takes the `arrays` of `loading.learned_arrays`."""
    entry = NETWORKS[name]
    options = entry.defaults | (options or {})
    if entry.version > 1:  # the first is left out, as it is from every key of format 1
        options["version"] = entry.version
    if arrays is not None:
        options["learned"] = arrays_fingerprint(arrays)
    found = Network(name, identify(name, folder), options, reads)
    return found if arrays is None else LearnedNetwork(found, arrays)


def given_backbone(choice: BackboneChoice, folder: Path | None) -> Network:
    name, found, options = backbones.identify(choice, folder)
    return replace(network(name, None, options), weights=found)


def _revisions(name: str) -> Iterator[Path]:
    """The hub's files that are here already, and only then the one that it would serve now."""
    yield from downloads(name)
    with suppress(WeightsUnavailable):
        yield download(name, None)


def _file_of(network: Network, folder: Path | None) -> Path | None:
    """The file with the very weights that a cache's entries, or a model's inputs, were made with."""
    name, source = network.name, network.entry.source
    if (version := network.options.get("version", 1)) != network.entry.version:
        raise SameviewError(
            f"The cache or model was made with version {version} of {name}, and this release has version "
            f"{network.entry.version}. Use the release that made it, or extract, match and train again."
        )
    if isinstance(network.entry, GivenBackbone):
        return backbones.find(network, folder)
    if not source:
        return None
    path = locate(name, folder)
    for candidate in _revisions(name) if path in downloads(name) else [path]:
        if _fingerprint(name, candidate) == network.weights:
            return candidate
    raise SameviewError(
        f"{path} does not hold the {name} weights that the cache or model was made with. Put the file that does in a "
        f"folder, as {source.stem}.safetensors or .pth, and name that with --weights. The machine that made it has "
        f"the file, and https://huggingface.co/{source.repository}/commits/main has the hub's earlier ones. Or "
        "extract, match and train again."
    )


def require(network: Network, folder: Path | None) -> None:
    """Refuses other weights, or another version, than the network names. Says which file it is."""
    if path := _file_of(network, folder):
        _tell(network.name, path, folder)


def build(network: Network, folder: Path | None) -> Module:
    """The module, ready to run."""
    path = _file_of(network, folder)
    if isinstance(network.entry, GivenBackbone):
        return network.entry.build(network.options | {"path": path})
    from pipeline.networks import loading

    return loading.build(network, path)


def _cells(preset: str, folder: Path | None) -> Network:
    """The preset's own grid as a detector, for a given backbone that has no map."""
    own = PRESETS[preset].backbone
    if f"{own}_cells" not in NETWORKS:
        raise SameviewError(f"This backbone has no map, which the {preset} preset takes its points from. Try aliked.")
    log.info("This backbone has no map, so the points to match are those of %s's grid.", own)
    return network(f"{own}_cells", folder)


def for_extraction(
    preset: str,
    size: int | None,
    points: int | None,
    folder: Path | None,
    last: Networks | None = None,
    choice: BackboneChoice | None = None,
) -> Networks:
    """Checks the matcher's weights too, so that no long extract ends in a refusal.

    A cache that goes on with its `last` networks is spared that, since it may never match again.
    """
    options, chosen = detector_options(preset, size, points), PRESETS[preset]
    detector = network(chosen.detector, folder, options) if chosen.detector else None
    backbone = given_backbone(choice, folder) if choice else network(chosen.backbone, folder)
    if not detector and "grid" not in backbone.columns:
        detector = _cells(preset, folder)
    networks = Networks(preset, backbone, detector)
    if networks != (last and at_precision(last, FLOAT32)):
        identify(chosen.matcher, folder)
    return networks


def with_matcher(networks: Networks, layers: int | None, k: int | None, folder: Path | None) -> Networks:
    options = matcher_options(networks, layers, k)
    matcher = network(PRESETS[networks.preset].matcher, folder, options, reads=networks.extractors[-1].key)
    return replace(networks, matcher=matcher)
