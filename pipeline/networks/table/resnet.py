"""ResNet-50, trained on ImageNet."""

from pipeline.networks.entry import Backbone, Int8, Module, Options, Source


def _build(options: Options) -> Module:
    from pipeline.networks.resnet import ResNet50

    return ResNet50()


def _in_int8(exact: Module) -> Module:
    from pipeline.networks.resnet_int8 import Int8ResNet50

    return Int8ResNet50(exact).eval()


SOURCE = Source(
    "resnet50",
    "timm/resnet50.tv_in1k",
    revision="78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    unused=r"fc\..*",  # the classifier
)
INT8 = Int8(_in_int8, measured_on="232bb5978d3ecf52")  # timm's a1 weights, for one, are ruined by it
ENTRIES = [Backbone(name="resnet", build=_build, source=SOURCE, int8=INT8, size=256, pooled=2048, width=128)]
