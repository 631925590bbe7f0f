"""How far a step moves each weight matrix, as a share of its size."""

import math

import torch
from torch import Tensor

from engine.text import significant
from engine.training.optimizers import Optimizer

SAMPLED = 4096  # numbers of each matrix, so that measuring costs next to nothing


def layer_name(parameter: str) -> str:
    return parameter.removeprefix("model.").removeprefix("net.").removesuffix(".weight")


def sample_weights(optimizer: Optimizer) -> dict[str, Tensor]:
    return {layer_name(name): _spread_over(weight.detach()) for name, weight in optimizer.matrices.items()}


def update_ratios(before: dict[str, Tensor], after: dict[str, Tensor]) -> dict[str, float]:
    """A matrix of zeros has none."""
    if not before:
        return {}
    ratios = torch.stack([(after[name] - old).norm() / old.norm() for name, old in before.items()]).tolist()
    return {name: significant(r, 3) for name, r in zip(before, ratios, strict=True) if math.isfinite(r)}


def _spread_over(weight: Tensor) -> Tensor:
    stride = max(1, weight.numel() // SAMPLED)
    while math.gcd(stride, weight.shape[-1]) > 1:  # or it would keep to a few columns
        stride += 1
    return weight.flatten()[::stride].to(torch.float32, copy=True)
