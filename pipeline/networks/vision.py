"""A pretrained vision model of `transformers`, by hub name or folder. Only JSON and safetensors are ever read."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from pipeline.errors import SameviewError, listing
from pipeline.networks.entry import Options
from pipeline.networks.loading import State, load_weights
from pipeline.networks.locating import locate
from pipeline.networks.table import NETWORKS, resnet

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
PLAIN_VITS = ("vit", "dinov2")  # a class token, then patches, with a learned position each
EXAMPLES = "such as microsoft/resnet-18 or facebook/dinov2-small"
# Labels and origins, which no feature depends on, and the settings by which a configuration could name code to run.
NOT_KEPT = r"_.*|.*_implementation|auto_map|quantization_config|architectures|id2label|label2id|transformers_version"
# From the names of timm and torchvision to those of transformers, once stages and layers are counted from 0.
RESNET_RENAMES = [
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
            f"This needs {package}, which does not import ({error}). Install it with: pip install 'sameview[vision]'"
        ) from None


class VisionModel(nn.Module):
    """(B, S, S, 3) uint8 to a map of features (B, C, H, W). `untrained(settings)` builds the same network again."""

    def __init__(self, model: Any, settings: Options) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.kind: str = settings["config"]["model_type"]

    def normalised(self, rgb: Tensor) -> Tensor:
        mean, std = torch.tensor([self.settings["image_mean"], self.settings["image_std"]], device=rgb.device)
        return ((rgb.float() / 255 - mean) / std).permute(0, 3, 1, 2)

    def forward(self, rgb: Tensor) -> Tensor:
        features = self.model(pixel_values=self.normalised(rgb)).last_hidden_state
        if features.dim() == 4:
            return features
        side = math.isqrt(int(features.shape[1]))  # the patches come last, after any class and register tokens
        return features[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))

    @torch.no_grad()
    def map_shape(self) -> tuple[int, ...]:
        """(C, H, W). Leaves the network in eval mode."""
        size = self.settings["size"]
        return tuple(self.eval()(torch.zeros(1, size, size, 3)).shape[1:])


def _configuration(fields: Options) -> Any:
    kept = {key: value for key, value in fields.items() if not re.fullmatch(NOT_KEPT, key)}
    return extra("transformers").AutoConfig.for_model(**kept)


def untrained(settings: Options) -> VisionModel:
    model = extra("transformers").AutoModel.from_config(
        _configuration(settings["config"]), trust_remote_code=False, attn_implementation="eager", dtype=torch.float32
    )
    return VisionModel(model, settings)


def _file(source: str, name: str) -> Path:
    if Path(source).is_dir():
        return Path(source, name)
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(source, name))


def _normalisation(source: str) -> Options:
    """The pixel statistics that the model was trained with, or ImageNet's if it states none."""
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        stated = json.loads(_file(source, "preprocessor_config.json").read_bytes())
    except (RemoteEntryNotFoundError, FileNotFoundError):
        if not Path(source).is_dir():  # a lost connection must not pass for a model that states none
            raise
        stated = {}
    return {key: stated.get(key, usual) for key, usual in IMAGENET.items()}


def _timm_resnet(architecture: str, state: State) -> tuple[Options, State]:
    if architecture not in TIMM_RESNETS:
        raise ValueError(f"of timm's models, only {', '.join(TIMM_RESNETS)} are read")
    layer, depths = TIMM_RESNETS[architecture]
    widths = [width * (4 if layer == "bottleneck" else 1) for width in (64, 128, 256, 512)]
    renamed = {}
    for key, tensor in state.items():
        for pattern, replacement in RESNET_RENAMES:
            key = re.sub(pattern, replacement, key)  # type: ignore[call-overload]
        renamed[key] = tensor
    return {"model_type": "resnet", "layer_type": layer, "depths": depths, "hidden_sizes": widths}, renamed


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


def _read(source: str) -> tuple[Options, State, Options]:
    """A model's configuration, its tensors under the names that this transformers gives them, and its statistics."""
    fields = json.loads(_file(source, "config.json").read_bytes())
    if "model_type" not in fields and "architecture" in fields:
        return *_timm_resnet(fields["architecture"], load_file(_file(source, "model.safetensors"))), IMAGENET
    with _quietly():
        model, report = extra("transformers").AutoModel.from_pretrained(
            source,
            config=_configuration(fields),
            trust_remote_code=False,
            use_safetensors=True,
            attn_implementation="eager",
            output_loading_info=True,
        )
    if model.main_input_name != "pixel_values":
        raise ValueError(f"a {fields['model_type']} model gives no image features")
    state = {key: tensor for key, tensor in model.state_dict().items() if key not in report["missing_keys"]}
    return fields, state, _normalisation(source)


def _resized_positions(positions: Tensor, side: int) -> Tensor:
    """(1, 1 + n², D) to (1, 1 + side², D). The first is the class token's."""
    grid = positions[:, 1:].float().transpose(1, 2).unflatten(2, (math.isqrt(positions.shape[1]), -1))
    grid = F.interpolate(grid, (side, side), mode="bicubic", antialias=True)
    return torch.cat([positions[:, :1], grid.flatten(2).transpose(1, 2)], 1)


def _assemble(fields: Options, state: State, statistics: Options, size: int) -> VisionModel:
    config = {key: value for key, value in fields.items() if not re.fullmatch(NOT_KEPT, key)}
    if config["model_type"] in PLAIN_VITS:
        config["image_size"], key = size, "embeddings.position_embeddings"
        state[key] = _resized_positions(state[key], size // _configuration(config).patch_size)
    vision = untrained({"config": config, "size": size, **statistics})
    absent = vision.model.load_state_dict(state, strict=False).missing_keys
    if lacking := [key for key in absent if not key.startswith("pooler.")]:  # no pooler's output is used
        raise ValueError(f"it lacks tensors, such as {lacking[0]}")
    vision.map_shape()  # fails unless pixels alone give features, at this size
    return vision


def pretrained(name: str, size: int, weights: Path | None = None) -> VisionModel:
    """For square images of that size. A folder in `weights` with the hub model's name is taken before the hub's."""
    extra("transformers")
    if name == resnet.SOURCE.repository:  # the presets' own backbone, wherever the user keeps it
        state = load_weights(NETWORKS["resnet"], locate("resnet", weights))[0].state_dict()
        return _assemble(*_timm_resnet("resnet50", state), IMAGENET, size)
    folders = [Path(name).expanduser(), *([weights / Path(name).name] if weights else [])]
    source = next((str(folder) for folder in folders if folder.is_dir()), name)
    try:
        return _assemble(*_read(source), size)
    except Exception as error:  # the hub's client and each kind of model raise errors of their own
        cause = [line[:200] for line in str(error).strip().splitlines()[:1]]
        raise SameviewError(
            f"Cannot use {name} as a backbone for images of {size} pixels. Give a vision model of the hub, {EXAMPLES}, "
            f"or a folder with its config.json and model.safetensors.{listing(cause)}"
        ) from None
