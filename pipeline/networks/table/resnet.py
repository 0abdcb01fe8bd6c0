"""ResNet-50, trained on ImageNet."""

from pipeline.networks.entry import Backbone, Module, Options, Source


def _build(options: Options) -> Module:
    from pipeline.networks.resnet import ResNet50

    return ResNet50()


SOURCE = Source(
    "resnet50",
    "timm/resnet50.tv_in1k",
    revision="78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    unused=r"fc\..*",  # the classifier
)
ENTRIES = [Backbone(name="resnet", build=_build, source=SOURCE, size=256, pooled=2048, width=128)]
