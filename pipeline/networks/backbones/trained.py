"""The encoder in a `bot-full` or `transreid` model file, as a backbone."""

from pathlib import Path

import numpy as np

from pipeline.errors import SameviewError
from pipeline.networks import notes
from pipeline.networks.backbones.choice import BackboneChoice
from pipeline.networks.entry import Module, Options
from pipeline.networks.presets import LearnedNetwork, Network
from pipeline.storage.files import fingerprint
from pipeline.storage.model_file import arrays_of, read_model

ENCODERS = ("bot_full", "transreid")  # each gives one embedding, and learns nothing from its validation pairs


def read(path: Path) -> tuple[Network, np.ndarray]:
    """The encoder, and the model's `learned_from`."""
    try:
        about, arrays = read_model(path)
    except SameviewError as error:
        raise SameviewError(f"{error} For a transformers model, give --backbone its folder.") from None
    if about.get("encoder", {}).get("name") not in ENCODERS:
        raise SameviewError(f"{path} is a {about['head']} model, and no backbone. Give one of bot-full or transreid.")
    return LearnedNetwork(Network(**about["encoder"]), arrays_of("encoder", arrays)), arrays["learned_from"]


def identity(path: Path) -> str:
    def compute() -> str:
        encoder, learned_from = read(path)
        return fingerprint(encoder.key, learned_from)

    return notes.while_unchanged("trained", [path], compute)


def inspect(path: Path, choice: BackboneChoice) -> Options:
    choice.refuse("pixels", "size", "output")
    encoder = read(path)[0]
    return {"frame": [encoder.side] * 2, "shapes": encoder.options["shapes"]}


def build(path: Path, options: Options) -> Module:
    from pipeline.networks import loading

    return loading.build(read(path)[0], None)
