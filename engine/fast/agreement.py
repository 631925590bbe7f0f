"""Checking that the NumPy step (numpy_step.py) matches the training loop, before it replaces that loop.

The loop, the optimizer and the models are meant to be edited, so any edit to their files, even a print,
turns the NumPy step off. Before each run, the NumPy step is also compared with the real loop.
"""

import copy
import hashlib
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from engine.fast.numpy_step import SgdSteps, hand_written_sgd
from engine.models.base import LanguageModel

ENGINE = Path(__file__).parents[1]
IMITATED_FILES = (
    "training/loop.py",
    "training/forward_backward.py",
    "training/optimizers.py",
    "tasks/next_token.py",
    "models/mlp.py",
    "models/wavenet.py",
    "models/layers.py",
)
# The hash of those files. After an edit that changes no result, a failing test gives the new value.
UNEDITED = "95748a4919ae994f"

MOST_PARAMETERS = 500_000  # Beyond this the arithmetic dominates, and torch does that on all cores.
GAINS = (1, 6)  # The test scales its weights by these: 1 keeps tanh nearly linear, and 6 saturates it.
TOLERANCE = 1e-3  # The two updates of a layer may differ by this fraction.
ROUNDING = 1e-5  # This fraction of the largest update is allowed too, as tiny updates are mostly rounding.


def fingerprint() -> str:
    source = "".join((ENGINE / name).read_text("utf-8") for name in IMITATED_FILES)
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def checked_numpy_steps(
    model: LanguageModel, inputs: Tensor, targets: Tensor, take_step: Callable[[int, float], Tensor]
) -> SgdSteps | None:
    """Return the NumPy step for this model, or None if there is none that matches the real loop.

    `take_step` runs the real loop on the batch of `inputs` and `targets`. The model is left as it was.
    """
    sgd = hand_written_sgd(model)
    is_small = sum(weight.numel() for weight in model.parameters()) <= MOST_PARAMETERS
    if sgd is None or not is_small or fingerprint() != UNEDITED:
        return None
    in_numpy = partial(sgd, inputs[None], targets[None, :, 0], [1.0])
    trained = copy.deepcopy(model.state_dict())
    try:
        # The test uses seeded random weights, so its result is the same at whichever step a run resumes.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            agrees = all(
                _same_step(model, gain, partial(take_step, step, 1.0), in_numpy)
                for step, gain in enumerate(GAINS)
            )
    finally:
        model.load_state_dict(trained)
        model.zero_grad()
    return sgd if agrees else None


def _same_step(
    model: LanguageModel, gain: float, in_torch: Callable[[], Tensor], in_numpy: Callable[[], Tensor]
) -> bool:
    for weight in model.parameters():
        fan_in = weight.shape[-1] if weight.dim() else 1
        weight.detach().normal_(std=gain / math.sqrt(fan_in))
    start = copy.deepcopy(model.state_dict())

    def changes() -> list[Tensor]:
        return [value.float() - start[name].float() for name, value in model.state_dict().items()]

    expected = [in_torch(), *changes()]
    model.load_state_dict(start)
    try:
        found = [in_numpy(), *changes()]
    except (AttributeError, LookupError, TypeError, ValueError):  # The layers have other names or shapes now.
        return False
    rounding = ROUNDING * max(float(value.norm()) for value in expected)
    pairs = zip(found, expected, strict=True)
    return all((ours - theirs).norm() <= TOLERANCE * theirs.norm() + rounding for ours, theirs in pairs)
