"""When a run is scored, on how much, and how its divergence is noticed."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from engine.config import Config
from engine.tasks.base import Task
from engine.text import significant
from engine.training.loop import Trainer
from engine.training.optimizers import Optimizer

SCORES_PER_RUN = 20
MEASURES_PER_RUN, FIRST_MEASURED = 50, 4
# Most of the change is early, and on little data so is the best checkpoint.
EARLY_STEPS = [10, 20, 30, *(multiple * 10**n for n in range(2, 12) for multiple in (1, 3))]
TIMES_GUESSING, TIMES_FIRST_LOSS = 100, 10
SAMPLED = 4096  # numbers of each matrix, so that measuring costs next to nothing


def interval(config: Config) -> int:
    return config.train.eval_every or max(1, config.total_steps // SCORES_PER_RUN)


def next_validation(config: Config, step: int) -> int:
    """The first step, from `step` on, after which the run is scored."""
    every = interval(config)
    early = (at for at in EARLY_STEPS if step <= at < 0.7 * every and not config.train.eval_every)
    return max(step, min(-(-step // every) * every, *early, config.total_steps))


def next_measured_step(config: Config, step: int) -> int:
    """The first step, from `step` on, whose time and updates are logged. Some come early in any run."""
    every = max(1, config.total_steps // MEASURES_PER_RUN)
    return min(-(-step // every) * every, max(FIRST_MEASURED, 2 ** (step - 1).bit_length()))


def is_due(config: Config, current: Config, step: int) -> bool:
    """A run that was changed at this step may have been scored just before, so its replay is too."""
    changed = any(change.step == step for change in config.changes)
    schedules = (config.at(step - 1), current) if changed else (current,)
    return any(next_validation(each, step) == step for each in schedules)


def sample_tokens(task: Task) -> int:
    """Enough for a steady figure, at a few percent of the training time. It is fixed for the whole run."""
    config = task.config
    trained = interval(config) * config.train.batch_size * task.plan.lengths.mean
    cheap = 1e9 / max(1, task.parameter_count())
    return int(min(100_000, max(4096, cheap, trained / 10)))


class DivergedError(Exception):
    def __init__(self, step: int) -> None:
        self.step = step


class DivergenceCheck:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.ceiling = math.inf  # for any loss

    def calibrate(self, first_loss: float) -> None:
        """A wide model with the classic initialisation starts far above guessing, and is not broken."""
        guessing = max(1.0, self._trainer.task.guessing_loss())
        self.ceiling = max(TIMES_GUESSING * guessing, TIMES_FIRST_LOSS * first_loss)

    def check_scores(self, metrics: Mapping[str, float]) -> None:
        """Norm layers can turn overflowing weights into an innocent loss, so the weights are checked too."""
        task = self._trainer.task
        losses = [value for name, value in metrics.items() if name.endswith("loss")]
        norms = (weight.detach().float().norm() for weight in task.parameters())
        headline = [value for name, value in metrics.items() if name.endswith(task.headline.metric)]
        is_sound = all(loss < self.ceiling for loss in losses) and all(map(math.isfinite, headline))
        if not (is_sound and all(norm.isfinite() for norm in norms)):
            raise DivergedError(self._trainer.step)

    def check_last_step(self) -> None:
        """It may have ruined the weights without any loss showing it yet."""
        trainer = self._trainer
        self.check_scores({"loss": trainer.passes.loss_before(trainer.step, trainer.settings)})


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
