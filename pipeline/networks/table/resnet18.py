"""ResNet-18, trained on ImageNet."""

from pipeline.networks.entry import Backbone, Module, Options, Source


def build(options: Options) -> Module:
    from pipeline.networks.resnet18 import ResNet18

    return ResNet18()


SOURCE = Source(
    "resnet18",
    "timm/resnet18.tv_in1k",
    revision="bbd144b3e5565108aad885f145491d11bc6ce807",
    unused=r"fc\..*",  # the classifier
)
ENTRIES = [Backbone(name="resnet18", build=build, source=SOURCE, size=128, draft=True, pooled=512, width=128)]
