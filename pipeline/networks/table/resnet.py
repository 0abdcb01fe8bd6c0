"""ResNet-50, trained on ImageNet."""

from pipeline.networks.entry import Backbone, Module, Options, Source


def _build(options: Options) -> Module:
    from pipeline.networks.resnet import ResNet50

    return ResNet50()


SOURCE = Source("resnet50", "timm/resnet50.tv_in1k", unused=r"fc\..*")  # the classifier
ENTRIES = [Backbone(name="resnet", build=_build, source=SOURCE, size=256, pooled=2048, width=128)]
