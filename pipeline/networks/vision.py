"""A pretrained vision model of `transformers`, by hub name or folder. Only JSON and safetensors are ever read."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from pipeline.errors import SameviewError, listing
from pipeline.networks.backbones.choice import PIXELS
from pipeline.networks.entry import IMAGENET, Options
from pipeline.networks.loading import State, load_weights, renamed
from pipeline.networks.locating import cause, locate
from pipeline.networks.model_folders import CONFIG, PREPROCESSOR, TENSORS, model_files, model_folder
from pipeline.networks.resnet import imagenet_input
from pipeline.networks.table import NETWORKS, resnet

USUAL_SIZE = 224
FINE_SIDE = 14  # of the coarsest map that still tells places apart, as a 16×16 grid must
PLAIN_VITS = ("vit", "dinov2")  # a class token, then patches, with a learned position each
EXAMPLES = "such as microsoft/resnet-18 or facebook/dinov2-small"
# Labels and origins, which no feature depends on, and the settings by which a configuration names code or a pickle.
NOT_KEPT = r"_.*|.*_implementation|auto_map|quantization_config|architectures|id2label|label2id|transformers_.*"
# From the names of timm and torchvision to those of transformers, once stages and layers are counted from 0.
RESNET_RENAMES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"^layer(\d)", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers"),
    (r"\.conv(\d)", lambda found: f".layer.{int(found[1]) - 1}.convolution"),
    (r"\.bn(\d)", lambda found: f".layer.{int(found[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
]
TIMM_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
    "resnet152": ("bottleneck", [3, 8, 36, 3]),
}


def extra(package: str) -> Any:
    """A library of the `vision` extra."""
    try:
        return import_module(package)
    except ImportError as error:
        raise SameviewError(
            f"This needs {package}, which does not import ({error}). It comes with the extra sameview[vision]: "
            "run pip install '.[vision]' in a checkout."
        ) from None


def _as_map(features: Tensor) -> Tensor:
    """(B, C, H, W), from that or from tokens (B, N, C)."""
    if features.dim() == 4:
        return features
    side = math.isqrt(int(features.shape[1]))  # the patches come last, after any class and register tokens
    return features[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))


class VisionModel(nn.Module):
    """(B, S, S, 3) uint8 to a map of features (B, C, H, W). `untrained(settings)` builds the same network again."""

    def __init__(self, model: Any, settings: Options) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.kind: str = settings["config"]["model_type"]

    def normalised(self, rgb: Tensor) -> Tensor:
        return imagenet_input(rgb, self.settings)

    def forward(self, rgb: Tensor) -> Tensor:
        return _as_map(self.model(pixel_values=self.normalised(rgb)).last_hidden_state)

    @torch.no_grad()
    def map_shape(self) -> tuple[int, ...]:
        """(C, H, W). Leaves the network in eval mode."""
        size = self.settings["size"]
        return tuple(self.eval()(torch.zeros(1, size, size, 3)).shape[1:])


class Frozen(nn.Module):
    """As a backbone: the class token or else the last map's mean, (B, D), and a map (B, C, H, W)."""

    def __init__(self, vision: VisionModel) -> None:
        super().__init__()
        self.vision = vision

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.vision.model(pixel_values=self.vision.normalised(rgb), output_hidden_states=True)
        last, maps = outputs.last_hidden_state, _as_map(outputs.last_hidden_state)
        has_class_token = last.dim() == 3 and last.shape[1] > maps.shape[2] * maps.shape[3]
        pooled = last[:, 0] if has_class_token else maps.mean((2, 3))
        stages = [*(outputs.hidden_states or ()), maps]
        fine = [stage for stage in stages if stage.dim() == 4 and stage.shape[2] >= FINE_SIDE]
        return pooled, fine[-1] if fine else maps

    def shapes(self) -> list[list[int]]:
        size = self.vision.settings["size"]
        rgb = torch.arange(size * size * 3).view(1, size, size, 3) % 251
        outputs = self(rgb)
        if not all(map(partial(torch.allclose, atol=1e-3, equal_nan=True), outputs, self(rgb))):
            raise ValueError("its features differ from run to run, as they do when a model masks patches at random")
        return [list(output.shape[1:]) for output in outputs]


def _kept(fields: Options) -> Options:
    return {key: value for key, value in fields.items() if not re.fullmatch(NOT_KEPT, key)}


def _configuration(fields: Options) -> Any:
    return extra("transformers").AutoConfig.for_model(**_kept(fields))


def untrained(settings: Options) -> VisionModel:
    model = extra("transformers").AutoModel.from_config(
        _configuration(settings["config"]), trust_remote_code=False, attn_implementation="eager", dtype=torch.float32
    )
    return VisionModel(model, settings)


def _stated(folder: Path, name: str) -> Options:
    return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}


def stated_size(folder: Path) -> int:
    """The side of the images that the model's processor makes."""
    stated = _stated(folder, PREPROCESSOR)
    cropped = stated.get("crop_size") if stated.get("do_center_crop", True) else None
    size = cropped or stated.get("size") or _stated(folder, CONFIG).get("image_size") or USUAL_SIZE
    if isinstance(size, dict):
        return size.get("height") or size["shortest_edge"]
    return size if isinstance(size, int) else size[0]


def _normalisation(folder: Path, unstated: Options | None) -> Options:
    """The pixel statistics that the model was trained with."""
    stated = _stated(folder, PREPROCESSOR)
    scale = 255 * stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 255
    if not math.isclose(scale, 1, rel_tol=1e-4) or any(map(stated.get, ("do_flip_channel_order", "rescale_offset"))):
        raise ValueError(f"its {PREPROCESSOR} asks for more than a mean and deviation of RGB from 0 to 1")
    if not stated.get("do_normalize", True):
        return PIXELS["0-1"]
    if IMAGENET.keys() <= stated.keys():
        return {key: stated[key] for key in IMAGENET}
    if not unstated:
        raise SameviewError(
            f"{folder} has no {PREPROCESSOR} with image_mean and image_std, and the wrong ones give poor features. "
            "Save its image processor there, or give --backbone-pixels: imagenet for ResNet and DINOv2, or signed for "
            "Google's ViT."
        )
    return unstated


def renamed_resnet(state: State) -> State:
    """The tensors of timm's or torchvision's ResNet, under the names that transformers gives them."""
    return {renamed(key, RESNET_RENAMES): tensor for key, tensor in state.items()}


def _timm_resnet(architecture: str, state: State) -> tuple[Options, State]:
    if architecture not in TIMM_RESNETS:
        raise ValueError(f"of timm's models, only {', '.join(TIMM_RESNETS)} are read")
    layer, depths = TIMM_RESNETS[architecture]
    widths = [width * (4 if layer == "bottleneck" else 1) for width in (64, 128, 256, 512)]
    fields = {"model_type": "resnet", "layer_type": layer, "depths": depths, "hidden_sizes": widths}
    return fields, renamed_resnet(state)


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers would print a table of the classifier's tensors, which are left out on purpose."""
    logging = extra("transformers").logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)


def _read(folder: Path, statistics: Options | None, unstated: Options | None = None) -> tuple[Options, State, Options]:
    """A model's configuration, its tensors under the names that this transformers gives them, and its statistics."""
    model_files(folder)  # refuses all but safetensors
    fields = _stated(folder, CONFIG)
    if "model_type" not in fields and "architecture" in fields:
        return *_timm_resnet(fields["architecture"], load_file(folder / TENSORS)), statistics or IMAGENET
    with _quietly():
        model, report = extra("transformers").AutoModel.from_pretrained(
            folder,
            config=_configuration(fields),
            trust_remote_code=False,
            use_safetensors=True,
            attn_implementation="eager",
            output_loading_info=True,
        )
    if model.main_input_name != "pixel_values":
        raise ValueError(f"a {fields['model_type']} model gives no image features")
    state = {key: tensor for key, tensor in model.state_dict().items() if key not in report["missing_keys"]}
    return fields, state, statistics or _normalisation(folder, unstated)


def _resized_positions(positions: Tensor, side: int, antialias: bool) -> Tensor:
    """(1, 1 + n², D) to (1, 1 + side², D). The first is the class token's."""
    grid = positions[:, 1:].float().transpose(1, 2).unflatten(2, (math.isqrt(positions.shape[1]), -1))
    grid = F.interpolate(grid, (side, side), mode="bicubic", antialias=antialias)
    return torch.cat([positions[:, :1], grid.flatten(2).transpose(1, 2)], 1)


def _assemble(fields: Options, state: State, statistics: Options, size: int, antialias: bool = True) -> VisionModel:
    config = _kept(fields)
    if config["model_type"] in PLAIN_VITS:
        config["image_size"], key = size, "embeddings.position_embeddings"
        state[key] = _resized_positions(state[key], size // _configuration(config).patch_size, antialias)
    vision = untrained({"config": config, "size": size, **statistics})
    absent = vision.model.load_state_dict(state, strict=False).missing_keys
    if lacking := [key for key in absent if not key.startswith("pooler.")]:  # no pooler's output is used
        raise ValueError(f"it lacks tensors, such as {lacking[0]}")
    vision.map_shape()  # fails unless pixels alone give features, at this size
    return vision


def frozen(folder: Path, size: int, statistics: Options | None) -> Frozen:
    """Positions are resized as transformers does it, without antialiasing, so that the features are its own."""
    extra("transformers")
    return Frozen(_assemble(*_read(folder, statistics), size, antialias=False)).eval().requires_grad_(False)


def pretrained(name: str, size: int, weights: Path | None = None) -> VisionModel:
    """For square images of that size, to be trained further."""
    extra("transformers")
    if name == resnet.SOURCE.repository:  # the presets' own backbone, wherever the user keeps it
        state = load_weights(NETWORKS["resnet"], locate("resnet", weights))[0].state_dict()
        return _assemble(*_timm_resnet("resnet50", state), IMAGENET, size)
    try:
        # Training adapts it to ImageNet's statistics, if it states none of its own.
        return _assemble(*_read(model_folder(name, weights), None, unstated=IMAGENET), size)
    except Exception as error:  # the hub's client and each kind of model raise errors of their own
        raise SameviewError(
            f"Cannot use {name} as a backbone for images of {size} pixels. Give a vision model of the hub, {EXAMPLES}, "
            f"or a folder with its config.json and model.safetensors.{listing([cause(error)])}"
        ) from None
