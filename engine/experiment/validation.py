"""When a run is scored along the way, and on how much."""

from engine.config import Config
from engine.training.objective import Objective

SCORES_PER_RUN = 20
MEASURES_PER_RUN, FIRST_MEASURED = 50, 4
# Most of the change is early, and on little data so is the best checkpoint.
EARLY_STEPS = [10, 20, 30, *(multiple * 10**n for n in range(2, 12) for multiple in (1, 3))]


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


def sample_tokens(objective: Objective) -> int:
    """Enough for a steady figure, at a few percent of the training time. It is fixed for the whole run."""
    config = objective.config
    trained = interval(config) * config.train.batch_size * objective.plan.lengths.mean
    cheap = 1e9 / max(1, objective.parameter_count())
    return int(min(100_000, max(4096, cheap, trained / 10)))
