"""Layers in 8-bit integers, written as the ONNX operators that ONNX Runtime has integer kernels for."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

# Weights take 7 bits. Without VNNI, x86 adds two products in 16 bits, which full 8-bit weights would overflow.
LARGEST_WEIGHT = 63
LEAST_STEP = 1e-5  # so that the bias of a channel with no weights to speak of still fits 32 bits
LEVELS = 255  # of activations, above the lowest

Range = tuple[float, float]  # the lowest and highest activation, with 0 between them


def _step(values: Range) -> float:
    return (values[1] - values[0]) / LEVELS


def rounded(x: Tensor, values: Range) -> Tensor:
    """To 256 levels across that range. ONNX Runtime runs whatever lies between two roundings in integers."""
    return torch.fake_quantize_per_tensor_affine(x, _step(values), round(-values[0] / _step(values)), 0, LEVELS)


def _integers(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weights as whole steps, and each output channel's step."""
    rows = weight.detach().flatten(1)
    steps = (rows.abs().amax(1) / LARGEST_WEIGHT).clamp(min=LEAST_STEP)
    return (rows / steps[:, None]).round().to(torch.int8).view_as(weight), steps


class _Dequantize(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, integers: Tensor, steps: Tensor) -> Tensor:
        return (integers.flatten().view(len(steps), -1) * steps[:, None]).view_as(integers)

    @staticmethod
    def symbolic(graph: Any, integers: Any, steps: Any) -> Any:
        return graph.op("DequantizeLinear", integers, steps, axis_i=0)


class Conv(nn.Module):
    """A convolution and its batch normalisation, for an input that was rounded across `given`."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, given: Range) -> None:
        super().__init__()
        fused = fuse_conv_bn_eval(conv, norm)
        assert fused.bias is not None
        self.stride, self.padding = conv.stride, conv.padding
        self.weight, self.steps = _integers(fused.weight)
        self.bias_steps = self.steps * _step(given)
        self.bias = (fused.bias.detach() / self.bias_steps).round().to(torch.int32)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = _Dequantize.apply(self.weight, self.steps), _Dequantize.apply(self.bias, self.bias_steps)
        return F.conv2d(x, weight, bias, self.stride, self.padding)


class _DynamicProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, steps: Tensor, bias: Tensor) -> Tensor:
        own_range = min(float(x.min()), 0), max(float(x.max()), LEAST_STEP)
        return rounded(x, own_range) @ (weight * steps) + bias

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, steps: Any, bias: Any) -> Any:
        zero = graph.op("Constant", value_t=torch.tensor(0, dtype=torch.int8))
        product = graph.op("com.microsoft::DynamicQuantizeMatMul", x, weight, steps, zero, bias)
        return product.setType(x.type().with_sizes([*x.type().sizes()[:-1], *steps.type().sizes()]))


class Linear(nn.Module):
    """A linear layer that rounds each input across that input's own range."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, self.steps = _integers(linear.weight)
        self.weight, self.bias = weight.T.contiguous(), linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return _DynamicProduct.apply(x, self.weight, self.steps, self.bias)


def linear_layers(module: nn.Module) -> None:
    """Replaces each linear layer inside it."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear):
            module.set_submodule(name, Linear(layer))
