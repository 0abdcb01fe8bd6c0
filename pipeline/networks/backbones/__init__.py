"""The backbone that `extract --backbone` names, and finding it again for a cache or a model.

Each kind has a module with `identity`, a fingerprint of its files' content; `inspect`, the options that describe its
input and outputs; and `build`. A path is never among the options, so this machine notes where it saw each fingerprint.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pipeline.errors import SameviewError, listing, log
from pipeline.networks import model_folders, notes
from pipeline.networks.backbones.choice import BackboneChoice
from pipeline.networks.entry import Options
from pipeline.networks.locating import CHECKPOINT_SUFFIXES, cause
from pipeline.networks.presets import Network

MODULES = {"vision": "pretrained", "trained": "trained", "onnx": "onnx_file"}  # by their names in the table
FORMS = {"vision": "folder", "trained": "model file", "onnx": "ONNX file"}
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
ADVICE = (
    "Give --backbone a vision model of the hub, such as facebook/dinov2-small; a folder with its config.json and "
    "model.safetensors; an .onnx file; or a model file of bot-full or transreid."
)


def module(kind: str) -> ModuleType:
    return import_module(f"{__name__}.{MODULES[kind]}")


def _kind(path: Path) -> str | None:
    return "vision" if path.is_dir() else {".onnx": "onnx", ".safetensors": "trained"}.get(path.suffix.lower())


def _located(name: str, weights: Path | None) -> tuple[str, Path, Options]:
    """Its kind, its file or folder, and for a hub model the option that names it."""
    path = Path(name).expanduser()
    if path.exists():
        if not (kind := _kind(path)):
            raise ValueError("it is no kind of file that is read here. A pickle never is, so export that to ONNX")
        return kind, path, {}
    if not HUB_NAME.fullmatch(name) or name.lower().endswith((".onnx", *CHECKPOINT_SUFFIXES)):
        raise ValueError("there is no such file or folder")
    return "vision", model_folders.model_folder(name, weights), {"hub": name}


def identify(choice: BackboneChoice, weights: Path | None) -> tuple[str, str, Options]:
    """The backbone's name in the table, its fingerprint, and its options."""
    assert choice.name
    try:
        kind, path, origin = _located(choice.name, weights)
        found, options = module(kind).identity(path), module(kind).inspect(path, choice)
    except SameviewError:
        raise
    except Exception as error:  # the hub's client, transformers and ONNX each raise errors of their own
        raise SameviewError(f"Cannot use {choice.name} as a backbone. {ADVICE}{listing([cause(error)])}") from None
    notes.keep(f"place-{found}", str(path.absolute()))
    log.info("Backbone %s: %d×%d pixels, %d features.", path, *options["frame"], options["shapes"][0][0])
    return kind, found, options | origin


def _candidates(network: Network, weights: Path | None, hint: str | None) -> Iterator[Path]:
    yield from (Path(place) for place in (hint, notes.recall(f"place-{network.weights}")) if place)
    if weights and weights.is_dir():
        yield from (weights, *sorted(weights.iterdir()))
    if hub := network.options.get("hub"):
        yield from model_folders.downloaded(hub)
        with suppress(Exception):  # whatever the hub's reason, the user must then bring the folder
            yield model_folders.download(hub)


def trained_file(backbone: Network, weights: Path | None, hint: str | None = None) -> Path | None:
    """The model file that it is the encoder of. None for a backbone that sameview did not train."""
    return find(backbone, weights, hint) if backbone.name == "trained" else None


def find(network: Network, weights: Path | None, hint: str | None = None) -> Path:
    """The file or folder with the very content that the network names."""
    others = []
    for path in _candidates(network, weights, hint):
        if _kind(path) == network.name:
            try:
                if module(network.name).identity(path) == network.weights:
                    return path
            except Exception:  # it is gone, or is something else
                continue
            others.append(f"{path} holds other weights.")
    what = f"folder of {network.options['hub']}" if "hub" in network.options else FORMS[network.name]
    raise SameviewError(
        f"The cache or model was made with `extract --backbone`, and that {what} (fingerprint {network.weights}) is "
        "not here. Put it in a folder, under any name, and name that with --weights. Or extract, match and train "
        f"again.{listing(list(dict.fromkeys(others)))}"
    )
