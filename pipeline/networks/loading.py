"""Builds a torch network and loads it strictly, from the authors' layout or the hub's."""

import re
import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pipeline.errors import SameviewError, listing
from pipeline.networks import weights
from pipeline.networks.aliked import Aliked
from pipeline.networks.matchers import Glue, NearestNeighbours, stock_lightglue
from pipeline.networks.presets import DIMENSIONS, Network
from pipeline.networks.resnet import ResNet50
from pipeline.networks.superpoint import SuperPoint
from pipeline.storage.files import fingerprint

RENAMES = [
    (r"^(module|matcher)\.", ""),
    (r"^(self_attn|cross_attn)\.(\d+)", r"transformers.\2.\1"),  # the authors' older files
    *((rf"^encoder\.conv_blocks\.{block}\.conv_", f"conv{block + 1}") for block in range(4)),
    (r"^keypoint_decoder\.conv_score_", "convP"),
    (r"^descriptor_decoder\.conv_descriptor_", "convD"),
    (r"^positional_encoder\.projector", "posenc.Wr"),
    (r"^match_assignment_layers", "log_assignment"),
    (r"final_projection", "final_proj"),
    (r"\.token\.(weight|bias)", r".token.0.\1"),
    (r"^transformer_layers", "transformers"),
    (r"_mlp\.fc1", "_attn.ffn.0"),
    (r"_mlp\.layer_norm", "_attn.ffn.1"),
    (r"_mlp\.fc2", "_attn.ffn.3"),
    (r"self_attention\.o_proj", "self_attn.out_proj"),
    (r"cross_attention\.o_proj", "cross_attn.to_out"),
    (r"cross_attention\.v_proj", "cross_attn.to_v"),
]
# Derived, or part of a network that is loaded apart, or ResNet's classifier.
UNUSED = re.compile(r"confidence_thresholds|.*num_batches_tracked|keypoint_detector\..*|fc\..*")


def _authors_layout(state: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for key, tensor in state.items():
        for pattern, replacement in RENAMES:
            key = re.sub(pattern, replacement, key)
        if not UNUSED.fullmatch(key):
            renamed[key] = tensor.float()
    for key in [key for key in renamed if ".q_proj." in key]:
        q, k = renamed.pop(key), renamed.pop(key.replace("q_proj", "k_proj"))
        if "self_attention" in key:
            v = renamed.pop(key.replace("q_proj", "v_proj"))
            renamed[key.replace("self_attention.q_proj", "self_attn.Wqkv")] = torch.stack([q, k, v], 1).flatten(0, 1)
        elif torch.equal(q, k):
            renamed[key.replace("cross_attention.q_proj", "cross_attn.to_qk")] = q
        else:  # LightGlue shares the two, so this is left for the strict check to refuse
            renamed[key] = q
    return renamed


def load_weights(name: str, path: Path, points: int = 0) -> tuple[nn.Module, str]:
    """The module that owns this file's tensors, loaded, and their fingerprint."""
    try:
        with warnings.catch_warnings(action="ignore"):
            read = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        state = _authors_layout(read)
    except Exception:  # a damaged archive or a foreign pickle can fail in any way
        raise SameviewError(f"{path} is damaged, or is not a plain file of weights. Download it again.") from None

    module: nn.Module
    if name.startswith("lightglue_"):
        module = stock_lightglue(DIMENSIONS[name.removeprefix("lightglue_")])
    else:
        module = ResNet50() if name == "resnet" else SuperPoint(points) if name == "superpoint" else Aliked(points)
    own = module.state_dict()
    wanted = {key: tensor.shape for key, tensor in own.items() if not UNUSED.fullmatch(key)}
    faults = [f"{key} is missing" for key in wanted if key not in state]
    faults += [f"{key} does not fit" for key, tensor in state.items() if wanted.get(key) != tensor.shape]
    faults += [f"{key} is not finite" for key, tensor in state.items() if not tensor.isfinite().all()]
    if faults:
        raise SameviewError(f"{path} does not hold weights for {name}. Download it again.{listing(faults, 3)}")
    module.load_state_dict(own | state)
    return module.eval(), fingerprint(*(state[key].detach().numpy() for key in sorted(state)))


@torch.no_grad()
def build(network: Network, folder: Path | None) -> nn.Module:
    if not network.weights:
        return NearestNeighbours(network.options["k"])
    weights.require(network, folder)
    module, _ = load_weights(network.name, weights.locate(network.name, folder), network.options.get("points", 0))
    if network.name.startswith("lightglue_"):
        module = Glue(module, network.options["layers"], network.options["k"])
    return module.eval().requires_grad_(False)
