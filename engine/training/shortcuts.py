"""Two other ways to take the loop's steps: by counting, and by a model's hand-written SGD."""

import copy
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from engine.config import TrainSettings
from engine.models.base import LanguageModel
from engine.models.by_hand import SgdSteps, hand_written_sgd
from engine.training.batches import Batch, Windows
from engine.training.fingerprint import is_unedited
from engine.training.language import LanguageObjective
from engine.training.objective import Objective
from engine.training.passes import Draw, Passes
from engine.training.runtime import Runtime

Steps = Callable[[range, list[float]], Tensor]  # from steps and their learning rates, to their losses
TakeStep = Callable[[int, float], Tensor]  # as Trainer.take_step
MERGING_COPIES, BYTES_PER_KEY = 6, 8
# Before more n-grams than this are counted, their tables' size is estimated from the start of the data.
FEW_NGRAMS, SURVEYED_TOKENS = 20_000_000, 16_000_000
MOST_PARAMETERS = 500_000  # beyond this the arithmetic dominates, and torch does that on all cores
GAINS = (1, 6)  # weights that keep tanh near its middle, and weights that reach its tails
TOLERANCE = 1e-3  # of each layer's own change
ROUNDING = 1e-5  # of the largest change: behind a saturated tanh, a layer's own is mostly rounding


def shortcut(passes: Passes, train: TrainSettings, new_loop: Callable[[Draw], TakeStep]) -> Steps | None:
    """`new_loop` makes a training loop that can be thrown away, on the batches that it is given."""
    objective = passes.objective
    if not objective.config.model.learns_by_gradient:
        return partial(_count, passes, train)
    sgd = hand_written_sgd(objective.model)
    is_possible = sgd and _is_plain_and_small(passes, train) and is_unedited()
    if sgd and is_possible and agrees_with_the_loop(objective, sgd, new_loop):
        passes.prepare(train)
        whole = slice(0, train.batch_size)
        return lambda steps, lrs: _by_hand(sgd, [passes.draw(s, train.batch_size, whole) for s in steps], lrs)
    return None


def _count(passes: Passes, train: TrainSettings, steps: range, lrs: list[float]) -> Tensor:
    objective = passes.objective
    assert isinstance(objective, LanguageObjective)
    before, windows = passes.loss_before(steps[0], train), objective.examples("train")
    assert isinstance(windows, Windows)
    count_all(objective.model, windows, objective.runtime, "model.order")
    return torch.tensor([[before]])


def count_all(model: LanguageModel, windows: Windows, runtime: Runtime, order_key: str) -> None:
    advice = f"Lower {order_key}, or set data.limit."
    if (model.context + 1) * min(windows.size, SURVEYED_TOKENS) > FEW_NGRAMS:
        ngrams_so_far = 0
        for order, ngrams_of_this_order in enumerate(windows.distinct_ngrams(SURVEYED_TOKENS), 1):
            ngrams_so_far += ngrams_of_this_order
            needed = ngrams_so_far * BYTES_PER_KEY * (2 + MERGING_COPIES)  # the keys, and their counts
            runtime.require_memory(needed, f"Counting up to order {order}", advice)
    for ngrams in windows.in_order():
        # Merging more counts into a table takes several times its size.
        growth = sum(table.nbytes for table in model.buffers()) * MERGING_COPIES
        runtime.require_memory(growth, "Counting further", advice)
        model.count(ngrams[:, :-1], ngrams[:, -1])


def _is_plain_and_small(passes: Passes, train: TrainSettings) -> bool:
    objective, runtime = passes.objective, passes.objective.runtime
    extras = train.clip, train.weight_decay, train.label_smoothing, train.compile
    plain_sgd = train.optimizer == "sgd" and not any(extras)
    on_one_core = (runtime.device, runtime.precision, runtime.threads) == ("cpu", "fp32", 1)
    whole = len(passes.parts(train)) == 1 and not objective.config.finetune
    small = objective.has_few_shapes and objective.parameter_count() <= MOST_PARAMETERS
    return plain_sgd and on_one_core and whole and small


def _by_hand(sgd: SgdSteps, batches: list[Batch], lrs: list[float]) -> Tensor:
    inputs, targets = torch.stack([b.inputs for b in batches]), torch.stack([b.targets for b in batches])
    return sgd(inputs, targets[:, :, 0], lrs)


def agrees_with_the_loop(objective: Objective, sgd: SgdSteps, new_loop: Callable[[Draw], TakeStep]) -> bool:
    """Takes two steps both ways, and leaves the objective as it was.

    The weights are made up, so the answer is the same wherever a run resumes.
    """
    batch, trained = objective.draw(0, 32, slice(0, 32)), copy.deepcopy(objective.state_dict())
    take_step = new_loop(lambda step, batch_size, part: batch)
    objective.train()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return all(
                _same_step(objective, sgd, batch, gain, partial(take_step, step, 1.0))
                for step, gain in enumerate(GAINS)
            )
    finally:
        objective.load_state_dict(trained)
        objective.zero_grad()


def _same_step(
    objective: Objective, sgd: SgdSteps, batch: Batch, gain: float, take_step: Callable[[], Tensor]
) -> bool:
    for weight in objective.parameters():
        fan_in = weight.shape[-1] if weight.dim() else 1
        weight.detach().normal_(std=gain / math.sqrt(fan_in))
    start = copy.deepcopy(objective.state_dict())

    def changes() -> list[Tensor]:
        return [value.float() - start[name].float() for name, value in objective.state_dict().items()]

    expected = [take_step(), *changes()]

    objective.load_state_dict(start)
    try:
        loss = _by_hand(sgd, [batch], [1.0])
    except (AttributeError, LookupError, TypeError, ValueError):  # its layers have other names or shapes now
        return False
    rounding = ROUNDING * max(float(value.norm()) for value in expected)
    pairs = zip([loss, *changes()], expected, strict=True)
    return all((ours - theirs).norm() <= TOLERANCE * theirs.norm() + rounding for ours, theirs in pairs)
