"""Finding weights, in the user's folder and then on the hub, and telling one set from another."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.errors import SameviewError, log
from pipeline.networks.presets import PRESETS, Network, Networks, detector_options, matcher_options
from pipeline.storage.files import checksum, write_bytes

MAX_WEIGHTS_BYTES = 2**30
RELEASE = "https://github.com/cvg/LightGlue/releases/tag/v0.1_arxiv"


class WeightsUnavailable(SameviewError):
    pass


@dataclass(frozen=True)
class Source:
    stem: str  # in a folder, with .pth or .safetensors
    repository: str
    file: str
    elsewhere: str = ""


SOURCES = {
    "resnet": Source("resnet50", "timm/resnet50.tv_in1k", "model.safetensors"),
    "superpoint": Source("superpoint_v1", "magic-leap-community/superpoint", "model.safetensors", RELEASE),
    "lightglue_superpoint": Source(
        "superpoint_lightglue", "ETH-CVG/lightglue_superpoint", "model.safetensors", RELEASE
    ),
    "aliked": Source("aliked-n16", "kornia/aliked", "aliked-n16.pth", "https://github.com/Shiaoming/ALIKED"),
    "lightglue_aliked": Source("aliked_lightglue", "kornia/lightglue", "aliked_lightglue.pth", RELEASE),
}


def home() -> Path:
    """Where compiled networks are kept. All of it can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sameview"


def locate(name: str, folder: Path | None) -> Path:
    source = SOURCES[name]
    if folder:
        if not folder.is_dir():
            raise SameviewError(f"The weights folder {folder} does not exist. Name the right one with --weights.")
        snapshot = f"{source.repository.split('/')[1]}/{source.file}"
        for path in (folder / n for n in (f"{source.stem}.pth", f"{source.stem}.safetensors", snapshot)):
            if path.is_file():
                if path.stat().st_size > MAX_WEIGHTS_BYTES:
                    raise SameviewError(f"{path} is too large to be these weights. Download it again.")
                return path

    import huggingface_hub as hub

    held = hub.try_to_load_from_cache(source.repository, source.file)
    if isinstance(held, str):
        return Path(held)
    try:
        return Path(hub.hf_hub_download(source.repository, source.file))
    except Exception as error:  # the hub's client raises its own errors, and those of its HTTP library
        file = source.stem + (".pth" if source.elsewhere else ".safetensors")
        where = source.elsewhere or f"https://huggingface.co/{source.repository}"
        dense = "" if name == "resnet" else " The dense preset (--preset dense) needs only ResNet-50."
        raise WeightsUnavailable(
            f"No weights for {name}: {file} is not in {folder or 'a --weights folder'}, and the hub did not serve "
            f"{source.repository} ({type(error).__name__}). Get it from {where}, put it in a folder, and name "
            f"that with --weights.{dense}"
        ) from None


def identify(name: str, folder: Path | None) -> str:
    """The fingerprint of the tensors, the same for every file layout. A file is loaded for it only once."""
    path = locate(name, folder)
    note = home() / f"{name}-{checksum(path)}.json"
    with suppress(OSError, ValueError):
        return json.loads(note.read_bytes())

    from pipeline.networks.loading import load_weights

    found = load_weights(name, path)[1]
    if name == "superpoint":
        log.warning("SuperPoint's weights are licensed for non-commercial research only; aliked's are permissive.")
    with suppress(OSError):
        write_bytes(note, json.dumps(found).encode())
    return found


def require(network: Network, folder: Path | None) -> None:
    """Refuses other weights than the ones that made a cache's entries, or a model's inputs."""
    if network.weights and identify(network.name, folder) != network.weights:
        raise SameviewError(
            f"{locate(network.name, folder)} does not hold the {network.name} weights that the cache or model was "
            "made with. Name the folder that does with --weights, or extract, match and train again."
        )


def for_extraction(preset: str, size: int | None, points: int | None, folder: Path | None) -> Networks:
    options, name = detector_options(preset, size, points), PRESETS[preset].detector
    detector = Network(name, identify(name, folder), options) if name else None
    return Networks(preset, Network("resnet", identify("resnet", folder)), detector)


def with_matcher(networks: Networks, layers: int | None, k: int | None, folder: Path | None) -> Networks:
    options, name = matcher_options(networks, layers, k), PRESETS[networks.preset].matcher
    weights = identify(name, folder) if name in SOURCES else ""
    return replace(networks, matcher=Network(name, weights, options, networks.extractors[-1].key))
