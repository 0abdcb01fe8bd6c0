"""The stock way, as hloc works: eager torch, one image or pair at a time, an HDF5 group for each.

The networks are transformers' and kornia's own. The tests use them as the reference, too.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np
import torch
from kornia.feature import ALIKED
from PIL import Image
from transformers import ResNetConfig, ResNetModel, SuperPointConfig, SuperPointForKeypointDetection

from pipeline.networks.features import Arrays
from pipeline.networks.loading import load_weights
from pipeline.networks.presets import PRESETS
from pipeline.networks.superpoint import BORDER, RADIUS, THRESHOLD
from pipeline.networks.table import NETWORKS, superpoint
from pipeline.networks.weights import locate

BACKBONE_SIZE = 256
RESNET_NAMES = [
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]


class Stock:
    def __init__(self, preset: str, weights: Path, device: str = "cpu", size: int | None = None) -> None:
        self.preset, self.weights, self.device = PRESETS[preset], weights, device
        defaults = NETWORKS[str(self.preset.detector)].defaults
        self.size, self.points = size or defaults["size"], defaults["points"]

    def _loaded(self, module: torch.nn.Module, name: str, renames: Iterable) -> torch.nn.Module:
        state, own = load_weights(NETWORKS[name], locate(name, self.weights))[0].state_dict(), {}
        for key in module.state_dict():
            ours = key
            for pattern, replacement in renames:
                ours = re.sub(pattern, replacement, ours)
            own[key] = state[ours]
        module.load_state_dict(own)
        return module.eval().to(self.device)

    @cached_property
    def resnet(self) -> torch.nn.Module:
        return self._loaded(ResNetModel(ResNetConfig()), "resnet", RESNET_NAMES)

    @cached_property
    def detector(self) -> torch.nn.Module:
        points = self.points
        if self.preset.detector == "aliked":
            return self._loaded(ALIKED("aliked-n16", max_num_keypoints=points, detection_threshold=0), "aliked", [])
        # Its border filter spares the right and bottom edges, so it is asked for more and those are dropped after.
        config = SuperPointConfig(
            keypoint_threshold=THRESHOLD, nms_radius=RADIUS, border_removal_distance=BORDER, max_keypoints=4 * points
        )
        return self._loaded(SuperPointForKeypointDetection(config), "superpoint", superpoint.SOURCE.renames)

    @cached_property
    def matcher(self) -> torch.nn.Module:
        """kornia's LightGlue, with all 9 layers."""
        name = self.preset.matcher
        return load_weights(NETWORKS[name], locate(name, self.weights))[0].to(self.device)

    def _tensor(self, image: Image.Image, side: int) -> torch.Tensor:
        pixels = np.atleast_3d(np.array(image.resize((side, side), Image.Resampling.BILINEAR)))
        return torch.from_numpy(pixels).to(self.device).permute(2, 0, 1)[None].float() / 255

    @torch.inference_mode()
    def describe(self, image: Image.Image) -> Arrays:
        """Keypoints are in the square that the detector saw."""
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=self.device)[..., None, None]
        pooled = self.resnet((self._tensor(image, BACKBONE_SIZE) - mean) / std).pooler_output.flatten()
        if self.preset.detector == "aliked":
            found = self.detector(self._tensor(image, self.size))[0]
            points = found.keypoints, found.keypoint_scores, found.descriptors
        else:
            found = self.detector(self._tensor(image.convert("L"), self.size))
            keypoints = (found.keypoints[0] * self.size).round()
            kept = (keypoints < self.size - BORDER).all(1).nonzero()[:, 0]
            kept = kept[found.scores[0, kept].argsort(descending=True)[: self.points]]
            points = keypoints[kept], found.scores[0, kept], found.descriptors[0, kept]
        named = dict(zip(("keypoints", "scores", "descriptors", "pooled"), (*points, pooled)))
        return {name: tensor.cpu().numpy() for name, tensor in named.items()}

    @torch.inference_mode()
    def match(self, sides: Iterable[Arrays]) -> Arrays:
        """The match list with no threshold, and each side's refined descriptors."""
        size, refined = torch.tensor([[self.size] * 2], device=self.device), []
        given = {
            f"image{number}": {"image_size": size}
            | {
                name: torch.tensor(side[name][None], device=self.device).float()
                for name in ("keypoints", "descriptors")
            }
            for number, side in enumerate(sides)
        }
        self.matcher.conf.filter_threshold = 0.0  # type: ignore[union-attr]
        last = self.matcher.get_submodule("transformers.8")
        with last.register_forward_hook(lambda module, inputs, outputs: refined.extend(outputs)):
            found = self.matcher(given)
        named = {"matches": found["matches0"], "match_scores": found["matching_scores0"]}
        for number, descriptors in enumerate(refined):
            best = found[f"matching_scores{number}"][0].topk(min(self.preset.k, descriptors.shape[1])).indices
            named |= {f"indices{number}": best[None], f"descriptors{number}": descriptors[:, best].half()}
        return {name: tensor[0].cpu().numpy() for name, tensor in named.items()}

    def extract_all(self, paths: Iterable[str], out: Path) -> None:
        with h5py.File(out, "w") as file:
            for number, path in enumerate(paths):
                record = self.describe(Image.open(path).convert("RGB"))
                file.create_group(str(number)).update(record | {"descriptors": record["descriptors"].astype("f2")})

    def match_all(self, features: Path, pairs: np.ndarray, out: Path) -> None:
        with h5py.File(features) as given, h5py.File(out, "w") as file:
            for number, pair in enumerate(pairs):
                file.create_group(str(number)).update(self.match(read_group(given, image) for image in pair))


def read_group(file: h5py.File, number: int) -> Arrays:
    return {name: array[...] for name, array in file[str(number)].items()}
