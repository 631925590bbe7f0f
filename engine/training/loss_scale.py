"""Loss scaling, which training in fp16 needs.

Small gradients round to zero in fp16, so the loss is multiplied by a large scale before the backward pass,
and the gradients are divided by it afterwards. A step whose gradients overflow is skipped and halves the
scale; a long stretch without one doubles it. The scale is kept in the optimizer's state, so it resumes.
"""

import torch
from torch import nn

from engine.training.optimizers import Optimizer

FIRST_SCALE = 2.0**16
STEPS_TO_DOUBLE = 2000
SCALE, CLEAN_STEPS = "loss_scale", "steps_since_rescaling"


def current(optimizer: Optimizer) -> float:
    return float(optimizer.state.get(SCALE, FIRST_SCALE))


def update(optimizer: Optimizer) -> bool:
    """Adapts the scale to this step's gradients, and says whether they can be used."""
    finite = bool(nn.utils.get_total_norm(optimizer.gradients()).isfinite())
    scale, clean_steps = current(optimizer), int(optimizer.state.get(CLEAN_STEPS, 0)) + 1
    if not finite:
        scale, clean_steps = scale / 2, 0
    elif clean_steps == STEPS_TO_DOUBLE:
        scale, clean_steps = scale * 2, 0
    optimizer.state |= {SCALE: torch.tensor(scale), CLEAN_STEPS: torch.tensor(clean_steps)}
    return finite
