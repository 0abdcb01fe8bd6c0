"""Finding a network's file of weights: in the user's folder, then among the hub's downloads, then on the hub."""

import os
from pathlib import Path

from pipeline.errors import SameviewError, listing
from pipeline.networks.entry import Source
from pipeline.networks.presets import PRESETS
from pipeline.networks.table import NETWORKS

MAX_WEIGHTS_BYTES = 2**30
SUFFIXES = (".pth", ".safetensors")
CHECKPOINT_SUFFIXES = (*SUFFIXES, ".pt", ".ckpt", ".bin", ".tar")


class WeightsUnavailable(SameviewError):
    pass


def user_caches() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def _source(name: str) -> Source:
    source = NETWORKS[name].source
    assert source, f"{name} has no pretrained weights"
    return source


def snapshots(repository: str, revision: str = "main") -> list[Path]:
    """The folder of each revision that the hub's client has fetched: first that one, then `main`.

    This reads its documented folders, since importing the client takes longer than all the rest of a start.
    """
    setting = os.environ.get
    hub_home = setting("HF_HOME") or user_caches() / "huggingface"
    root = setting("HF_HUB_CACHE") or setting("HUGGINGFACE_HUB_CACHE") or f"{hub_home}/hub"
    folder = Path(os.path.expandvars(root)).expanduser() / f"models--{repository.replace('/', '--')}"
    main = folder / "refs" / "main"
    preferred = [revision, *([main.read_text().strip()] if main.is_file() else [])]
    revisions = dict.fromkeys([*preferred, *sorted(path.name for path in folder.glob("snapshots/*"))])
    return [path for name in revisions if (path := folder / "snapshots" / name).is_dir()]


def downloads(name: str) -> list[Path]:
    """The network's file in each of those."""
    source = _source(name)
    return [path for each in snapshots(source.repository, source.revision) if (path := each / source.file).is_file()]


def unknown_files(folder: Path | None) -> list[str]:
    """The checkpoints in the folder that no network would look for."""
    known = {entry.source.stem + suffix for entry in NETWORKS.values() if entry.source for suffix in SUFFIXES}
    names = sorted(os.listdir(folder)) if folder else []
    return [name for name in names if name.lower().endswith(CHECKPOINT_SUFFIXES) and name not in known]


def _in_folder(source: Source, folder: Path) -> Path | None:
    if not folder.is_dir():
        raise SameviewError(f"The weights folder {folder} does not exist. Name the right one with --weights.")
    snapshot = f"{source.repository.rpartition('/')[2]}/{source.file}"
    for path in (folder / name for name in (*(source.stem + suffix for suffix in SUFFIXES), snapshot)):
        if path.is_file():
            if path.stat().st_size > MAX_WEIGHTS_BYTES:
                raise SameviewError(f"{path} is too large to be these weights. Get them from {source.page}.")
            return path
    return None


def cause(error: BaseException) -> str:
    """The first failure. The hub's client wraps a proxy's or a certificate's in advice to check the connection."""
    while error.__cause__:
        error = error.__cause__
    kind = [] if type(error) is ValueError else [type(error).__name__]  # which would add nothing
    return ": ".join([*kind, *str(error).strip()[:300].splitlines()[:1]])


def download(name: str, folder: Path | None) -> Path:
    import huggingface_hub

    source = _source(name)
    try:
        return Path(huggingface_hub.hf_hub_download(source.repository, source.file, revision=source.revision))
    except Exception as error:  # the hub's client raises its own errors, and those of its HTTP library
        file = source.stem + (".pth" if source.elsewhere else ".safetensors")
        dense_needs_it = source is _source(PRESETS["dense"].backbone)
        dense = "" if dense_needs_it else " The dense preset (--preset dense) needs only ResNet-50."
        unknown = unknown_files(folder)
        rename = f" If it is one of these, rename it:{listing(unknown)}" if unknown else ""
        raise WeightsUnavailable(
            f"No weights for {name}: {file} is not in {folder or 'a --weights folder'}, and the hub did not serve "
            f"{source.repository} ({cause(error)}). Get it from {source.page}, put it in a folder, and name "
            f"that with --weights.{dense}{rename}"
        ) from None


def locate(name: str, folder: Path | None) -> Path:
    own = _in_folder(_source(name), folder) if folder else None
    return own or next(iter(downloads(name)), None) or download(name, folder)
