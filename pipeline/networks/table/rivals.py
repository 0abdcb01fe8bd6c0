"""The encoders that `bot-full`, `transreid` and `dcc` learn. A model file holds all of their tensors.

Their options are `size`, `backbone` (the settings of a `vision.VisionModel`) and the `shapes` of their columns.
"""

from pipeline.networks.entry import Column, Encoder, Module, Options


def _entry(name: str, module_class: str, *columns: str) -> Encoder:
    def build(options: Options) -> Module:
        from pipeline.networks import rivals, vision

        return getattr(rivals, module_class)(vision.untrained(options["backbone"]))

    def outputs(options: Options) -> dict[str, Column]:
        return {column: Column("f2", tuple(shape)) for column, shape in zip(columns, options["shapes"], strict=True)}

    return Encoder(name=name, build=build, outputs=outputs, size=256, learned=True)


ENTRIES = [
    _entry("bot_full", "NeckEncoder", "embedding"),
    _entry("transreid", "JigsawEncoder", "embedding"),
    _entry("dcc", "MapEncoder", "embedding", "map"),
]
