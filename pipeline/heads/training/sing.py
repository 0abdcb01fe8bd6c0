"""SING (Courtois et al., 2023): Adam on centred, unit-length gradients, with lookahead."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F

BETAS = 0.9, 0.999
SOFTPLUS = 50
LOOKAHEAD = 5


class Sing:
    """Not a torch.optim.Optimizer, whose first step imports the compiler and takes seconds."""

    def __init__(self, parameters: Iterable[torch.Tensor], weight_decay: float) -> None:
        self.weights, self.weight_decay = list(parameters), weight_decay
        self.steps = 0
        self.first = [torch.zeros_like(w) for w in self.weights]
        self.second = [torch.zeros_like(w) for w in self.weights]
        self.slow = [w.detach().clone() for w in self.weights]

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Uses the gradients up."""
        self.steps += 1
        grads = [torch.zeros_like(w) if w.grad is None else w.grad for w in self.weights]
        for grad in grads:
            if grad.dim() > 1:
                grad -= grad.mean(tuple(range(1, grad.dim())), keepdim=True)
        torch._foreach_div_(grads, torch._foreach_add(torch._foreach_norm(grads), 1e-8))
        torch._foreach_lerp_(self.first, grads, 1 - BETAS[0])
        torch._foreach_mul_(self.second, BETAS[1])
        torch._foreach_addcmul_(self.second, grads, grads, 1 - BETAS[1])
        first_bias, second_bias = (1 - beta**self.steps for beta in BETAS)
        for weight, first, second, grad in zip(self.weights, self.first, self.second, grads):
            if weight.dim() > 1:
                weight *= 1 - lr * self.weight_decay
            scale = F.softplus(torch.div(second, second_bias, out=grad).sqrt_(), SOFTPLUS)
            weight.addcdiv_(first, scale, value=-lr / first_bias)
            weight.grad = None
        if self.steps % LOOKAHEAD == 0:
            torch._foreach_lerp_(self.slow, self.weights, 0.5)
            torch._foreach_copy_(self.weights, self.slow)
