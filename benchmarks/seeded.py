"""Random weights from a seed, in the files that users have. They prove equality and speed, never accuracy."""

from pathlib import Path

import torch
from kornia.feature import ALIKED
from safetensors.torch import save_file
from torch import nn
from transformers import LightGlueConfig, LightGlueForKeypointMatching, SuperPointConfig

from pipeline.networks.matchers import stock_lightglue
from pipeline.networks.resnet import ResNet50
from pipeline.networks.resnet18 import ResNet18


def lively(module: nn.Module) -> nn.Module:
    """Keeps activations from fading layer by layer, which would leave every score in a tie."""
    torch.manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.normal_(layer.bias, std=0.02)
        elif isinstance(layer, nn.Linear):
            layer.reset_parameters()
    return module.eval()


def paper_model() -> LightGlueForKeypointMatching:
    """transformers' SuperPoint and LightGlue with the released settings, and no early stop or pruning."""
    detector = SuperPointConfig(keypoint_threshold=0.0005, nms_radius=4, border_removal_distance=4)
    config = LightGlueConfig(keypoint_detector_config=detector, depth_confidence=-1.0, width_confidence=-1.0)
    config.filter_threshold = 0.0
    model = LightGlueForKeypointMatching(config)
    lively(model)
    for layer in model.transformer_layers:  # LightGlue has one matrix for both
        q, k = (layer.get_submodule(f"cross_attention.{name}_proj") for name in "qk")
        k.load_state_dict(q.state_dict())
    return model


def save_weights(folder: Path) -> None:
    """Fills in the files that the folder lacks: the paper's networks in the hub's layout, and ALIKED's."""
    folder.mkdir(parents=True, exist_ok=True)
    paper, resnet = paper_model(), lively(ResNet50())
    for name, parameter in resnet.named_parameters():
        if name.endswith("bn3.weight"):  # or the residual sums would outgrow float16
            nn.init.constant_(parameter, 0.2)
    modules = {
        "superpoint_v1.safetensors": paper.keypoint_detector,
        "superpoint_lightglue.safetensors": paper,
        "resnet50.safetensors": resnet,
        "resnet18.safetensors": lively(ResNet18()),
        "aliked-n16.pth": ALIKED("aliked-n16"),
        "aliked_lightglue.pth": lively(stock_lightglue(128)),
    }
    for name, module in modules.items():
        if not any(folder.glob(f"{Path(name).stem}.*")):
            (torch.save if name.endswith(".pth") else save_file)(module.state_dict(), folder / name)
