"""A vision model of `transformers` as a backbone. torch is imported only for a model that is new to this machine."""

from pathlib import Path

from pipeline.networks import notes
from pipeline.networks.backbones.choice import BackboneChoice
from pipeline.networks.entry import IMAGENET, Module, Options
from pipeline.networks.model_folders import model_files
from pipeline.networks.table import NETWORKS
from pipeline.storage.files import checksum, fingerprint


def identity(folder: Path) -> str:
    files = model_files(folder)
    return notes.while_unchanged("vision", files, lambda: fingerprint(checksum(*files)))


def inspect(folder: Path, choice: BackboneChoice) -> Options:
    choice.refuse("output")

    def probe() -> Options:
        from pipeline.networks import vision

        height, width = choice.frame or [vision.stated_size(folder)] * 2
        if height != width:
            raise ValueError("it takes square images, so give --backbone-size one number")
        module = vision.frozen(folder, height, choice.statistics)
        statistics = {key: module.vision.settings[key] for key in IMAGENET}
        return {"frame": [height, width], "statistics": statistics, "shapes": module.shapes()}

    asked = fingerprint(identity(folder), choice.frame, choice.statistics, NETWORKS["vision"].version)
    return notes.once(f"vision-{asked}", probe)


def build(folder: Path, options: Options) -> Module:
    from pipeline.networks import vision

    return vision.frozen(folder, options["frame"][0], options["statistics"])
