"""The backbones that `extract --backbone` names, and the points that go with one that has no map."""

from pipeline.networks.entry import GRID, Backbone, Detector, GivenBackbone, Module, Options
from pipeline.networks.table import resnet, resnet18


def _given(name: str, exported: bool = False) -> GivenBackbone:
    def build(options: Options) -> Module:
        from pipeline.networks.backbones import module

        return module(name).build(options["path"], options)

    return GivenBackbone(name=name, build=build, exported=exported)


def _cells(backbone: Backbone) -> Detector:
    """A preset's own grid, as a detector."""

    def assemble(loaded: Module, options: Options) -> Module:
        from pipeline.networks.backbones.cells import Cells

        return Cells(loaded, backbone.size)

    return Detector(
        name=f"{backbone.name}_cells",
        build=backbone.build,
        assemble=assemble,
        source=backbone.source,
        size=backbone.size,
        width=backbone.width,
        points=GRID * GRID,
    )


ENTRIES = [
    _given("vision"),
    _given("trained"),
    _given("onnx", exported=True),
    *map(_cells, [*resnet.ENTRIES, *resnet18.ENTRIES]),
]
