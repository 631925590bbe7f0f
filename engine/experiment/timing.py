"""Estimates a model's size and training speed, using a temporary copy of the model.

The playground's training waits meanwhile, so a large batch or model is timed at a small size and scaled up.
A `patient` estimate times full-size steps instead, however slow they are.
"""

import math
import time
from collections.abc import Callable

import torch
from torch import nn

from engine.events import Estimate, Working
from engine.factory import floats_per_token, layer_sizes, parameter_count
from engine.job import Job
from engine.models.base import Parts
from engine.runs.continuing import steps_at
from engine.runs.log import TRAINING_SHARE
from engine.runtime.plan import Plan
from engine.tasks.base import Task
from engine.training.loop import Trainer
from engine.training.optimizers import Optimizer

LONGEST_STEP_SECONDS = 0.2
GROWTH = 4  # Each timed batch is this many times as large as the one before.
# Above these limits (parameters, activations, an n-gram model's examples), a real step is too slow to time.
MOST_PARAMETERS, MOST_FLOATS, MOST_COUNTED = 4_000_000, 20_000_000, 1_000_000


def estimate(plan: Plan, build: Callable[[], Task], patient: bool, duration: float) -> Job[Estimate]:
    minutes = plan.config.train.minutes
    duration = min(2.0, 3 * minutes) if minutes else duration
    if _is_large(plan) and not patient:
        seconds = yield from _time_operations(plan)
    else:
        time_it = _time_steps if patient else _time_growing_batches
        seconds = yield from time_it(Trainer(build()), duration)
    seconds /= TRAINING_SHARE  # This adds the time that goes to validation and saving.
    steps = steps_at(seconds, minutes) if minutes else plan.config.total_steps
    vocab_size = len(plan.tokenizer)
    return Estimate(tuple(layer_sizes(plan.config.model, vocab_size)), seconds, steps, vocab_size)


def _is_large(plan: Plan) -> bool:
    model, vocab_size, longest = plan.config.model, len(plan.tokenizer), plan.lengths.longest
    return (
        parameter_count(model, vocab_size) > MOST_PARAMETERS
        or longest * floats_per_token(model, vocab_size, longest) > MOST_FLOATS
        or (not model.learns_by_gradient and plan.lengths.examples > MOST_COUNTED)
    )


def _time_operations(plan: Plan) -> Job[float]:
    """Estimate the seconds per step by timing a matmul, a softmax and an update on one small layer."""
    config, device = plan.config, plan.runtime.device
    layer, inputs = nn.Linear(768, 1024, device=device), torch.ones(512, 768, device=device)
    if not config.model.learns_by_gradient:
        places = torch.randint(len(inputs), (MOST_COUNTED,), device=device)
        counting = yield from _seconds(
            plan, lambda: inputs[0].index_put_((places,), inputs[0, 0].clone(), True)
        )
        return counting * plan.lengths.examples / MOST_COUNTED
    optimizer = Optimizer(layer, config.train.optimizer, Parts(body=[layer]))
    matmul_seconds = yield from _seconds(plan, lambda: layer(inputs.requires_grad_()).sum().backward())
    softmax_seconds = yield from _seconds(plan, lambda: inputs.softmax(-1))
    update_seconds = yield from _seconds(plan, lambda: optimizer.step(config.train, 1e-9))

    vocab_size, length = len(plan.tokenizer), math.ceil(plan.lengths.mean)
    relative_size = parameter_count(config.model, vocab_size) / layer.weight.numel()
    per_token = matmul_seconds * relative_size / len(inputs)
    per_token += softmax_seconds * floats_per_token(config.model, vocab_size, length) / inputs.numel()
    return config.train.batch_size * length * per_token + update_seconds * relative_size


def _seconds(plan: Plan, action: Callable[[], object]) -> Job[float]:
    """Time `action` twice and return the shorter time, since the first call is slow."""
    tries = []
    for _ in range(2):
        yield Working("timing a small layer")
        plan.runtime.activate()
        started = time.perf_counter()
        with plan.runtime.autocast():
            action()
        torch.zeros(1, device=plan.runtime.device).item()  # This waits for the GPU to finish.
        tries.append(time.perf_counter() - started)
    return min(tries)


def _time_growing_batches(trainer: Trainer, duration: float) -> Job[float]:
    """Time ever larger batches. If the next would take too long, extrapolate from the last two."""
    config, train = trainer.current, trainer.settings
    size, smaller, smaller_seconds = 2, 0, 0.0  # Batch norm cannot train on one example.
    while size < train.batch_size:
        trainer.set_config(config.with_values({"train.batch_size": size, "train.accumulate": 1}))
        seconds = yield from _time_steps(trainer, 0.005)
        # Noise can make a larger batch seem faster, so the cost per example has a floor.
        per_example = max(seconds - smaller_seconds, seconds / GROWTH) / (size - smaller)
        larger = min(GROWTH * size, train.batch_size)
        if smaller and seconds + per_example * (larger - size) > LONGEST_STEP_SECONDS:
            return seconds + per_example * (train.batch_size - size)
        size, smaller, smaller_seconds = larger, size, seconds
    trainer.set_config(config.with_values({"train.accumulate": min(train.accumulate, GROWTH)}))
    return (yield from _time_steps(trainer, duration))


def _time_steps(trainer: Trainer, duration: float) -> Job[float]:
    """Return the seconds per step, measured over about `duration` seconds."""
    trainer.set_config(trainer.current)  # This drops any changes of settings at later steps.
    trainer.take_steps([1e-9])  # The first step is slow, so it is not timed.
    spent = 0.0
    while spent < duration:
        yield Working("timing a few steps")
        trainer.take_some_steps(lambda _: 1e-9, trainer.step + trainer.config.total_steps)
        spent += trainer.timer.last_seconds
    return 1 / trainer.timer.steps_per_second
