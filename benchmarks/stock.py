"""The stock way, as hloc works: eager torch, and an HDF5 group for each image or pair.

The networks are transformers' and kornia's own. The tests use them as the reference, too.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from kornia.feature import ALIKED
from kornia.feature.lightglue import LightGlue
from PIL import Image
from transformers import ResNetConfig, ResNetModel, SuperPointConfig, SuperPointForKeypointDetection

from benchmarks.timing import timed
from pipeline.networks.features import Arrays
from pipeline.networks.loading import load_weights, renamed
from pipeline.networks.locating import locate
from pipeline.networks.presets import PRESETS
from pipeline.networks.superpoint import BORDER, RADIUS, THRESHOLD
from pipeline.networks.table import NETWORKS, superpoint
from pipeline.networks.vision import renamed_resnet

BACKBONE_SIZE = 256
TRIAL_SECONDS = 0.7  # for each setting of each network


@dataclass(frozen=True)
class Setting:
    """How one network is run."""

    batch: int = 1
    channels_last: bool = False

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def __str__(self) -> str:
        return f"{self.batch} at a time{', channels-last' if self.channels_last else ''}"


def _numpy(named: dict[str, torch.Tensor]) -> Arrays:
    return {name: (x.float() if x.dtype == torch.bfloat16 else x).cpu().numpy() for name, x in named.items()}


class Stock:
    """`adaptive` leaves LightGlue as it comes, with early exit and pruning. Otherwise all points pass 9 layers.

    `bfloat16` runs ResNet-50 and LightGlue under torch's autocast, which is the stock way's own lower precision.
    """

    def __init__(
        self,
        preset: str,
        weights: Path,
        device: str = "cpu",
        size: int | None = None,
        adaptive: bool = False,
        bfloat16: bool = False,
    ) -> None:
        self.preset, self.weights, self.device = PRESETS[preset], weights, device
        defaults = NETWORKS[str(self.preset.detector)].defaults
        self.size, self.points = size or defaults["size"], defaults["points"]
        self.adaptive, self.bfloat16 = adaptive, bfloat16
        self.settings: dict[str, Setting] = {}  # of `resnet`, `detector` and `matcher`, once they are tuned

    def _state(self, name: str) -> dict[str, torch.Tensor]:
        return load_weights(NETWORKS[name], locate(name, self.weights))[0].state_dict()

    def _loaded(self, module: torch.nn.Module, name: str, renames: Iterable) -> torch.nn.Module:
        """`renames` lead from the module's names to ours."""
        state = self._state(name)
        module.load_state_dict({key: state[renamed(key, renames)] for key in module.state_dict()})
        return module.eval().to(self.device)

    @cached_property
    def resnet(self) -> torch.nn.Module:
        module = ResNetModel(ResNetConfig())
        module.load_state_dict(renamed_resnet(self._state("resnet")))
        return module.eval().to(self.device)  # type: ignore[arg-type]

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
        exhaustive = {} if self.adaptive else {"depth_confidence": -1, "width_confidence": -1, "filter_threshold": 0.0}
        width = NETWORKS[str(self.preset.detector)].width  # type: ignore[attr-defined]
        return self._loaded(LightGlue(None, input_dim=width, **exhaustive), self.preset.matcher, [])

    def _pixels(self, images: Iterable[Image.Image], side: int, setting: Setting) -> torch.Tensor:
        squares = [np.array(image.resize((side, side), Image.Resampling.BILINEAR)) for image in images]
        pixels = torch.from_numpy(np.stack([np.atleast_3d(square) for square in squares])).to(self.device)
        return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=setting.layout) / 255

    def _pool(self, images: Sequence[Image.Image], setting: Setting) -> list[Arrays]:
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=self.device)[..., None, None]
        pooled = self.resnet((self._pixels(images, BACKBONE_SIZE, setting) - mean) / std).pooler_output
        return [{"pooled": vector} for vector in pooled.flatten(1).float().cpu().numpy()]

    def _detect(self, images: Sequence[Image.Image], setting: Setting) -> list[Arrays]:
        if self.preset.detector == "aliked":
            found = self.detector(self._pixels(images, self.size, setting))
            points = [(one.keypoints, one.keypoint_scores, one.descriptors) for one in found]
        else:
            found, points = (
                self.detector(self._pixels((image.convert("L") for image in images), self.size, setting)),
                [],
            )
            for shares, scores, descriptors, real in zip(found.keypoints, found.scores, found.descriptors, found.mask):
                keypoints = (shares * self.size).round()
                kept = (real.bool() & (keypoints < self.size - BORDER).all(1)).nonzero()[:, 0]
                kept = kept[scores[kept].argsort(descending=True)[: self.points]]
                points.append((keypoints[kept], scores[kept], descriptors[kept]))
        return [_numpy(dict(zip(("keypoints", "scores", "descriptors"), one))) for one in points]

    def _glue(self, pairs: Sequence[Sequence[Arrays]], setting: Setting) -> list[Arrays]:
        """kornia takes no padding, so a batch is cut wherever the numbers of points change."""
        runs = groupby(pairs, lambda pair: [len(side["keypoints"]) for side in pair])
        return [record for _, run in runs for record in self._glue_alike(list(run))]

    def _glue_alike(self, pairs: Sequence[Sequence[Arrays]]) -> list[Arrays]:
        size, refined = torch.tensor([[self.size] * 2] * len(pairs), device=self.device), []
        given = {
            f"image{number}": {"image_size": size}
            | {
                name: torch.tensor(np.stack([side[name] for side in sides]), device=self.device).float()
                for name in ("keypoints", "descriptors")
            }
            for number, sides in enumerate(zip(*pairs))
        }
        last = self.matcher.get_submodule("transformers.8")
        with last.register_forward_hook(lambda module, inputs, outputs: refined.extend(outputs)):
            found = self.matcher(given)
        named = {"matches": found["matches0"], "match_scores": found["matching_scores0"]}
        for number, descriptors in enumerate([] if self.adaptive else refined):  # pruning loses their numbering
            best = found[f"matching_scores{number}"].topk(min(self.preset.k, descriptors.shape[1])).indices
            chosen = descriptors.take_along_dim(best[..., None], 1).half()
            named |= {f"indices{number}": best, f"descriptors{number}": chosen}
        return [dict(zip(named, rows)) for rows in zip(*_numpy(named).values())]

    @torch.inference_mode()
    def _run(self, network: str, items: Sequence[Any]) -> list[Arrays]:
        steps: dict[str, Callable[..., list[Arrays]]] = {
            "resnet": self._pool,
            "detector": self._detect,
            "matcher": self._glue,
        }
        setting = self.settings.get(network, Setting())
        with torch.autocast(self.device.split(":")[0], torch.bfloat16, self.bfloat16 and network != "detector"):
            return [record for batch in batched(items, setting.batch) for record in steps[network](batch, setting)]

    def _use(self, network: str, setting: Setting) -> None:
        self.settings[network] = setting
        getattr(self, network).to(memory_format=setting.layout)

    def tune(self, network: str, items: Sequence[Any]) -> None:
        """Tries the items singly and as one batch, in each memory layout, and keeps the fastest setting."""

        def fastest_run(setting: Setting) -> float:
            self._use(network, setting)
            seconds: list[float] = []
            while sum(seconds) < TRIAL_SECONDS:
                seconds.append(timed(partial(self._run, network, items)))
            return min(seconds)

        self._use(network, Setting())
        self._run(network, items[:1])  # the first call's costs belong to no setting
        layouts = [False] if network == "matcher" else [False, True]
        settings = [Setting(batch, channels_last) for batch in (1, len(items)) for channels_last in layouts]
        self._use(network, min(settings, key=fastest_run))

    def _describe(self, images: Sequence[Image.Image]) -> list[Arrays]:
        return [pooled | points for pooled, points in zip(self._run("resnet", images), self._run("detector", images))]

    def describe(self, image: Image.Image) -> Arrays:
        """Keypoints are in the square that the detector saw."""
        return self._describe([image])[0]

    def match(self, sides: Iterable[Arrays]) -> Arrays:
        """The match list, and unless adaptive, with no threshold and with each side's refined descriptors."""
        return self._run("matcher", [list(sides)])[0]

    def _store(self, items: Sequence[Any], compute: Callable[[Sequence[Any]], list[Arrays]], out: Path) -> None:
        batch = max((setting.batch for setting in self.settings.values()), default=1)
        with h5py.File(out, "w") as file:
            file.attrs["settings"] = "; ".join(f"{network} {setting}" for network, setting in self.settings.items())
            for number, record in enumerate(record for part in batched(items, batch) for record in compute(part)):
                file.create_group(str(number)).update(record)

    def extract_all(self, paths: Sequence[str], out: Path) -> None:
        def compute(part: Sequence[str]) -> list[Arrays]:
            records = self._describe(read_images(part))
            return [record | {"descriptors": record["descriptors"].astype("f2")} for record in records]

        self._store(paths, compute, out)

    def match_all(self, features: Path, pairs: np.ndarray, out: Path) -> None:
        with h5py.File(features) as given:
            self._store(list(pairs), lambda part: self._run("matcher", read_pairs(given, part)), out)


def read_images(paths: Iterable[str]) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in paths]


def read_pairs(file: h5py.File, pairs: Iterable[np.ndarray]) -> list[list[Arrays]]:
    return [[read_group(file, image) for image in pair] for pair in pairs]


def read_group(file: h5py.File, number: int) -> Arrays:
    return {name: array[...] for name, array in file[str(number)].items()}
