"""Whether the step in mlp_step.py still trains the model in mlp.py, which is there to be edited."""

import copy
import math

import torch
from torch import Tensor

from engine.config import TrainSettings
from engine.models.mlp import MLP
from engine.training import mlp_step
from engine.training.batches import Batch
from engine.training.objective import Objective
from engine.training.optimizers import Optimizer

EXAMPLES = 32
GAINS = (1, 6)  # weights that keep tanh near its middle, and weights that reach its tails
TOLERANCE = 1e-3  # of each layer's own change
ROUNDING = 1e-5  # of the largest change: behind a saturated tanh, a layer's own is mostly rounding


def agrees_with_autograd(objective: Objective) -> bool:
    """Takes a step both ways, and leaves the objective as it was.

    The weights are made up, so the answer is the same wherever a run resumes.
    """
    batch = objective.draw(0, EXAMPLES, slice(0, EXAMPLES))
    trained = copy.deepcopy(objective.state_dict())
    objective.train()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return all(_same_step(objective, batch, gain) for gain in GAINS)
    finally:
        objective.load_state_dict(trained)
        objective.zero_grad()


def _same_step(objective: Objective, batch: Batch, gain: float) -> bool:
    assert isinstance(objective.model, MLP)
    for weight in objective.parameters():
        fan_in = weight.shape[-1] if weight.dim() else 1
        weight.detach().normal_(std=gain / math.sqrt(fan_in))
    start = copy.deepcopy(objective.state_dict())

    objective.zero_grad()
    loss = objective(batch)[0]
    if loss.requires_grad:
        loss.backward()
    Optimizer(objective, "sgd", bf16=False).step(TrainSettings(), 1.0)
    expected = [loss.detach(), *_changes(objective, start)]

    objective.load_state_dict(start)
    try:
        loss = mlp_step.sgd_steps(objective.model, [batch], [1.0])
    except (AttributeError, IndexError, TypeError, ValueError):  # its layers have other names or shapes now
        return False
    rounding = ROUNDING * max(float(value.norm()) for value in expected)
    pairs = zip([loss, *_changes(objective, start)], expected, strict=True)
    return all((ours - theirs).norm() <= TOLERANCE * theirs.norm() + rounding for ours, theirs in pairs)


def _changes(objective: Objective, start: dict[str, Tensor]) -> list[Tensor]:
    return [value.float() - start[name].float() for name, value in objective.state_dict().items()]
