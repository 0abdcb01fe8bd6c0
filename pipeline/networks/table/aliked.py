"""ALIKED, in its n16 size."""

from pipeline.networks.entry import Detector, Module, Options, Source


def _build(options: Options) -> Module:
    from pipeline.networks.aliked import Aliked

    return Aliked(options["points"])


SOURCE = Source("aliked-n16", "kornia/aliked", "aliked-n16.pth", "https://github.com/Shiaoming/ALIKED")
ENTRIES = [Detector(name="aliked", build=_build, source=SOURCE, size=256, width=128)]
