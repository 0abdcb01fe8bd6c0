"""The folder of a `transformers` model: the user's, or the hub's download. Only JSON and safetensors are fetched."""

import json
from contextlib import suppress
from pathlib import Path

from pipeline.networks.locating import snapshots

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
TENSORS, SHARDS = "model.safetensors", "model.safetensors.index.json"


def _shards(index: Path) -> list[str]:
    names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    if any(Path(name).name != name or not name.endswith(".safetensors") for name in names):
        raise ValueError(f"{SHARDS} names files that are not safetensors beside it")
    return names


def model_files(folder: Path) -> list[Path]:
    """Every file that the model's features depend on."""
    if (folder / "adapter_config.json").exists():  # transformers would follow it to other files, pickles among them
        raise ValueError("it holds an adapter, which must first be merged into its model")
    sharded = (folder / SHARDS).is_file() and not (folder / TENSORS).is_file()
    names = [CONFIG, *(_shards(folder / SHARDS) if sharded else [TENSORS])]
    if absent := [name for name in names if not (folder / name).is_file()]:
        raise ValueError(f"it has no {absent[0]}. A pickle, such as pytorch_model.bin, is never loaded")
    return [folder / name for name in (*names, PREPROCESSOR) if (folder / name).is_file()]


def downloaded(name: str) -> list[Path]:
    """The hub model's revisions that are here whole, `main` first."""
    whole = []
    for folder in snapshots(name):
        known_absent = folder.parent.parent / ".no_exist" / folder.name / PREPROCESSOR  # the hub client's mark
        with suppress(ValueError):
            if folder / PREPROCESSOR in model_files(folder) or known_absent.exists():
                whole.append(folder)
    return whole


def download(name: str) -> Path:
    import huggingface_hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    folder = Path(huggingface_hub.hf_hub_download(name, CONFIG)).parent

    def fetched(file: str) -> bool:
        """A lost connection is an error, and never passes for a file that the model lacks."""
        with suppress(RemoteEntryNotFoundError):
            return bool(huggingface_hub.hf_hub_download(name, file, revision=folder.name))
        return False

    fetched(PREPROCESSOR)
    if not fetched(TENSORS) and fetched(SHARDS):
        for shard in _shards(folder / SHARDS):
            fetched(shard)
    return folder


def model_folder(name: str, weights: Path | None) -> Path:
    """A folder in `weights` with the hub model's name is taken before the hub's."""
    own = [Path(name).expanduser(), *([weights / Path(name).name] if weights else [])]
    return next(filter(Path.is_dir, own), None) or next(iter(downloaded(name)), None) or download(name)
