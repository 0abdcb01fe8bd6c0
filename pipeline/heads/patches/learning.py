"""How the patches head learns: its losses and its optimiser."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.execution.patch_matching import PATCHES
from pipeline.heads import training
from pipeline.heads.base import Job
from pipeline.heads.patches.examples import Examples
from pipeline.networks.patches.encoder import Described, PatchEncoder, as_channels
from pipeline.networks.patches.judge import DETAIL_MAPS, PatchJudge
from pipeline.networks.similarity import BestMatches

ENCODER_RATE, JUDGE_RATE = 2e-3, 3e-3
TRUNK_RATE = 0.007  # of each tensor's own size
MOST_GRADIENT = 2.0
WARM_UP, DECAY = 0.03, 0.6  # shares of training


def _rate(done: float) -> float:
    return min(done / WARM_UP, 1, (1 - done) / DECAY)


def _optimizer(encoder: PatchEncoder, judge: PatchJudge, pace: float) -> torch.optim.Optimizer:
    """Of the trunk, only the first two stages' filters and biases learn."""
    trunk = encoder.trunk.requires_grad_(False)
    tuned = [
        parameter.requires_grad_()
        for stage in (trunk.layer1, trunk.layer2)
        for name, parameter in stage.named_parameters()
        if parameter.dim() > 1 or name.endswith("bias")
    ]
    new = [parameter for name, parameter in encoder.named_parameters() if not name.startswith(("trunk.", "framer."))]
    groups = [
        {"params": new, "lr": pace * ENCODER_RATE, "weight_decay": 0.05},
        {"params": [*judge.parameters(), *encoder.framer.parameters()], "lr": pace * JUDGE_RATE, "weight_decay": 0.02},
    ]
    for parameter in tuned:
        size = parameter.detach().square().mean().sqrt().item()
        groups.append({"params": [parameter], "lr": pace * TRUNK_RATE * size, "weight_decay": 0})
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

    def clip(*_: object) -> None:
        nn.utils.clip_grad_norm_([*new, *tuned], MOST_GRADIENT)

    optimizer.register_step_pre_hook(clip)
    return optimizer


def _similarities(crops: Described) -> Tensor:
    """(vehicles, vehicles): each first crop against each second one, as a search's shortlist compares them."""
    weights, chosen = crops.weights.topk(PATCHES)
    weights = weights / weights.sum(1, keepdim=True)
    patches = crops.patches.take_along_dim(chosen[..., None], 1)
    return BestMatches()(patches[::2], weights[::2], patches[1::2], weights[1::2]).float()


def _pair_loss(judge: PatchJudge, crops: Described) -> Tensor:
    """Contrastive on the similarities. The judge gets each true pair, its hardest rival and a random one."""
    similarities = _similarities(crops)
    count = len(similarities)
    own = torch.arange(count, device=similarities.device)
    contrastive = (F.cross_entropy(30 * similarities, own) + F.cross_entropy(30 * similarities.T, own)) / 2

    hardest = similarities.detach().masked_fill(own[:, None] == own, -1).argmax(1)
    second_crops = 2 * torch.cat([own, hardest, own.roll(1)]) + 1
    rows = torch.stack([2 * own.repeat(3), second_crops], 1).flatten()
    with torch.autocast(similarities.device.type, enabled=False):
        found = judge.weigh(Described(*(column.float().index_select(0, rows) for column in crops)))

    def balanced(log_odds: Tensor) -> Tensor:
        return (F.softplus(-log_odds[:count]).mean() + F.softplus(log_odds[count:]).mean()) / 2

    detail = 15 * found.means[:, DETAIL_MAPS].mean(1)
    detail_ranks = F.softplus(detail[count:] - detail[:count, None]).mean()
    return contrastive + 2 * balanced(found.linear) + balanced(found.log_odds) + detail_ranks


def _framing_loss(encoder: PatchEncoder, scenes: Tensor, boxes: Tensor, shows: Tensor) -> Tensor:
    centre, log_size, logits = encoder.frame(as_channels(scenes))
    misses = (torch.cat([centre, log_size], 1) - boxes).abs().mean(1)
    has_vehicle = shows == 0
    return 5 * (misses * has_vehicle).mean() + F.cross_entropy(logits, shows)


def learn(encoder: PatchEncoder, judge: PatchJudge, examples: Examples, epochs: int, pace: float, job: Job) -> None:
    """`pace` scales every learning rate. It ends at the last step: a few validation pairs cannot pick a better one."""

    def loss(crops: Tensor, *to_frame: Tensor) -> Tensor:
        return _pair_loss(judge, encoder.describe(as_channels(crops))) + _framing_loss(encoder, *to_frame)

    training.train(
        nn.ModuleList([encoder, judge]),
        _optimizer(encoder, judge, pace),
        training.Schedule(epochs, examples.steps, _rate),
        job,
        batches=examples.batches,
        load=examples.load,
        loss=loss,
    )
