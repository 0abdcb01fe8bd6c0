"""SuperPoint, from the authors' file or the hub's."""

from pipeline.networks.entry import Detector, Module, Options, Source


def _build(options: Options) -> Module:
    from pipeline.networks.superpoint import SuperPoint

    return SuperPoint(options["points"])


SOURCE = Source(
    "superpoint_v1",
    "magic-leap-community/superpoint",
    elsewhere="https://github.com/cvg/LightGlue/releases/tag/v0.1_arxiv",
    renames=[
        *((rf"^encoder\.conv_blocks\.{block}\.conv_", f"conv{block + 1}") for block in range(4)),
        (r"^keypoint_decoder\.conv_score_", "convP"),
        (r"^descriptor_decoder\.conv_descriptor_", "convD"),
    ],
    notice="SuperPoint's weights are licensed for non-commercial research only; aliked's are permissive.",
)
ENTRIES = [
    Detector(name="superpoint", build=_build, source=SOURCE, size=1024, grey=True, width=256, pixels_a_minute=2**24)
]
