"""A search as people do it: ResNet-50 embeddings at 256², in channels-last batches, then the best cosines.

python -m benchmarks.stock_search QUERIES GALLERY WEIGHTS DEVICE, where each list has a path on a line, under a header.
It imports little but torch, and decodes while it computes.
"""

import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from pipeline.networks.loading import load_weights
from pipeline.networks.locating import locate
from pipeline.networks.resnet import imagenet_input
from pipeline.networks.table import NETWORKS

BATCH = 8


def _resnet(weights: Path) -> nn.Module:
    """Layer for layer as torchvision has it."""
    layers = dict(load_weights(NETWORKS["resnet"], locate("resnet", weights))[0].named_children())
    stem = layers["conv1"], layers["bn1"], nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *(layers[f"layer{n}"] for n in range(1, 5)), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _decoded(paths: Iterable[str]) -> Tensor:
    images = (Image.open(path).convert("RGB").resize((256, 256), Image.Resampling.BILINEAR) for path in paths)
    return torch.from_numpy(np.stack([np.asarray(image) for image in images]))


@torch.inference_mode()
def search(queries: str, gallery: str, weights: str, device: str) -> None:
    net = _resnet(Path(weights)).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def embed(listed: str) -> Tensor:
        paths = Path(listed).read_text().splitlines()[1:]
        with ThreadPoolExecutor(1) as pool:
            batches = pool.map(_decoded, batched(paths, BATCH))
            return nn.functional.normalize(torch.cat([net(imagenet_input(batch.to(device))) for batch in batches]))

    print((embed(queries) @ embed(gallery).T).topk(5).indices.tolist())


if __name__ == "__main__":
    search(*sys.argv[1:])
