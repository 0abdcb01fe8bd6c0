"""SING (Courtois et al., 2023): Adam on centred, unit-length gradients, with lookahead."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.optimizer import ParamsT

BETAS = 0.9, 0.999
SOFTPLUS = 50  # its sharpness, where it stands in for Adam's epsilon
LOOKAHEAD = 5  # steps


class Sing(torch.optim.Optimizer):
    """A step overwrites the gradients, which saves a copy of each."""

    def __init__(self, params: ParamsT, lr: float = 1e-3, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group["lr"], group["weight_decay"])
        return loss

    @torch.no_grad()
    def _update(self, weight: Tensor, grad: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[weight]
        if not state:
            state.update(step=0, first=torch.zeros_like(weight), second=torch.zeros_like(weight), slow=weight.clone())
        state["step"] += 1

        if weight.dim() > 1:
            grad -= grad.mean(tuple(range(1, grad.dim())), keepdim=True)
            weight *= 1 - lr * weight_decay
        grad /= torch.linalg.vector_norm(grad) + 1e-8

        first = state["first"].lerp_(grad, 1 - BETAS[0])
        second = state["second"].mul_(BETAS[1]).addcmul_(grad, grad, value=1 - BETAS[1])
        first_bias, second_bias = (1 - beta ** state["step"] for beta in BETAS)
        deviation = torch.div(second, second_bias, out=grad).sqrt_()
        weight.addcdiv_(first, F.softplus(deviation, SOFTPLUS), value=-lr / first_bias)

        if state["step"] % LOOKAHEAD == 0:
            weight.copy_(state["slow"].lerp_(weight, 0.5))
