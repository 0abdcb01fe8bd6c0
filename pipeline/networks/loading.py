"""Builds a torch module from its entry, and loads it strictly."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pipeline.errors import SameviewError, listing
from pipeline.networks.entry import Arrays, Entry, Options, Source
from pipeline.networks.presets import Network
from pipeline.storage.files import fingerprint

State = dict[str, Tensor]

COUNTERS = r".*num_batches_tracked"  # batch normalisation's, which no output depends on


def _why_unreadable(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        start = file.read(64).lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        return "is a web page, such as a proxy or a sign-in form sends. Download the file itself"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer. Fetch the file itself with `git lfs pull`"
    if isinstance(error, pickle.UnpicklingError) and zipfile.is_zipfile(path):
        return "is not damaged, but holds pickled objects, which sameview does not run. Give a plain file of weights"
    return "is damaged, or is not a file of weights. Download it again"


def _read(path: Path) -> State:
    try:
        with warnings.catch_warnings(action="ignore"):
            read = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged archive or a foreign pickle can fail in any way
        raise SameviewError(f"{path} {_why_unreadable(path, error)}.") from None
    if not isinstance(read, Mapping):
        raise SameviewError(f"{path} is not damaged, but holds a {type(read).__name__}. Give a plain file of weights.")
    if others := [str(key) for key, value in read.items() if not isinstance(value, Tensor)]:
        raise SameviewError(
            f"{path} is a training checkpoint or the like: these parts are not tensors. Give a plain file of "
            f"weights.{listing(others, 3)}"
        )
    return dict(read)


def _is_used(key: str, source: Source) -> bool:
    return not (re.fullmatch(COUNTERS, key) or re.fullmatch(source.unused, key))


def renamed(key: str, renames: Iterable[tuple[str, str | Callable[[re.Match[str]], str]]]) -> str:
    for pattern, replacement in renames:
        key = re.sub(pattern, replacement, key)
    return key


def _by_our_names(state: State, source: Source) -> State:
    ours = {}
    for key, tensor in state.items():
        key = renamed(str(key).removeprefix("module."), source.renames)  # DataParallel saves with that prefix
        if _is_used(key, source):
            ours[key] = tensor.float()
    try:
        return source.convert(dict(ours))
    except (KeyError, RuntimeError):  # the strict check then names what does not fit
        return ours


def _faults(given: State, own: State, required: list[str]) -> list[str]:
    faults = [f"{key} is missing" for key in required if key not in given]
    faults += [f"{key} does not fit" for key in given if key not in own or own[key].shape != given[key].shape]
    return faults + [f"{key} is not finite" for key, tensor in given.items() if not tensor.isfinite().all()]


def load_weights(entry: Entry, path: Path, options: Options | None = None) -> tuple[nn.Module, str]:
    """The module that owns this file's tensors, loaded, and their fingerprint, which is the same for every layout."""
    source = entry.source
    assert source
    state, module = _by_our_names(_read(path), source), entry.build(entry.defaults | (options or {}))
    own = module.state_dict()
    if faults := _faults(state, own, [key for key in own if _is_used(key, source)]):
        raise SameviewError(
            f"{path} can be read, but does not hold weights for {entry.name}. Put the right file in its place, from "
            f"{source.page}.{listing(faults, 3)}"
        )
    module.load_state_dict(own | state)
    return module.eval(), fingerprint(*(state[key].detach().numpy() for key in sorted(state)))


@torch.no_grad()
def untrained(entry: Entry, path: Path | None, options: Options) -> tuple[nn.Module, State]:
    """The whole module before any learning, and a copy of those of its tensors that are pretrained."""
    base = load_weights(entry, path, options)[0] if path else entry.build(options)
    loaded = {id(tensor) for tensor in base.state_dict(keep_vars=True).values()} if path else set()
    module = entry.assemble(base, options)
    tensors = module.state_dict(keep_vars=True)
    return module, {key: tensor.detach().clone() for key, tensor in tensors.items() if id(tensor) in loaded}


def learned_arrays(module: nn.Module, pretrained: State) -> Arrays:
    """What a model file keeps of a trained module: its new tensors, and the change to each pretrained one."""
    arrays = {}
    for key, tensor in module.state_dict().items():
        learned = tensor.cpu() - pretrained.get(key, 0)
        if not re.fullmatch(COUNTERS, key) and (key not in pretrained or learned.any()):
            arrays[key] = learned.contiguous().numpy()
    return arrays


def build(network: Network, path: Path | None) -> nn.Module:
    """The module, ready to run. `path` has its pretrained weights, if it has any."""
    module, pretrained = untrained(network.entry, path, network.options)
    if network.entry.learned:
        own = module.state_dict()
        learned = {key: torch.tensor(array).float() for key, array in network.arrays.items()}
        required = [key for key in own if key not in pretrained and not re.fullmatch(COUNTERS, key)]
        if faults := _faults(learned, own, required):
            raise SameviewError(f"The model's arrays do not fit {network.name}. Train it again.{listing(faults, 3)}")
        module.load_state_dict(own | {key: tensor + pretrained.get(key, 0) for key, tensor in learned.items()})
    return module.eval().requires_grad_(False)
