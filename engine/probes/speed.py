"""How large a model is and how fast it trains, measured on a copy that is thrown away.

This takes turns with training, so a large batch or model is timed in small and scaled up.
"""

from contextlib import closing

from engine.config import Config
from engine.events import Estimate, Working
from engine.models.sizes import layer_sizes
from engine.probes.stand_in import is_large, stand_in_seconds
from engine.training.bursts import Bursts
from engine.training.fitting import Planned
from engine.training.objective import Job, Objective
from engine.training.setup import build_objective
from engine.training.trainer import Trainer

TRAINING_SHARE = 0.92  # of a run's time; the rest is validation and saving
LONGEST_STEP_SECONDS = 0.2
GROWTH = 4


def measure(config: Config, patient: bool = False) -> Job[Estimate]:
    """If nothing else waits for the thread, be `patient`: that times the very steps which a run takes."""
    minutes = config.train.minutes
    duration = min(2.0, 3 * minutes) if minutes else 0.15
    if not patient:
        config = config.with_values({"train.compile": False})
    with closing(build_objective(config)) as building:
        plan = yield from _until_planned(building, config)
        if is_large(plan) and not patient:
            seconds = yield from stand_in_seconds(plan)
        else:
            trainer = Trainer((yield from building))
            seconds = yield from (_time_steps if patient else _time_growing_batches)(trainer, duration)
    seconds /= TRAINING_SHARE
    # Two digits are all that such a measurement is good for.
    steps = max(1, int(float(f"{60 * minutes / seconds:.2g}"))) if minutes else plan.steps
    estimate = Estimate(tuple(layer_sizes(plan.config.model, plan.vocab_size)), seconds, steps)
    yield estimate
    return estimate


def _until_planned(building: Job[Objective], config: Config) -> Job[Planned]:
    while True:
        event = next(building)
        # A base that has to be trained first has a plan of its own.
        if isinstance(event, Planned) and bool(event.config.finetune) == bool(config.finetune):
            return event
        yield event


def _time_growing_batches(trainer: Trainer, duration: float) -> Job[float]:
    """Stops short of a batch that would take long, and extends the line through the last two."""
    train = trainer.settings
    size, smaller, smaller_seconds = 1, 0, 0.0
    while size < train.batch_size:
        trainer.settings = train.model_copy(update={"batch_size": size, "accumulate": 1})
        seconds = yield from _time_steps(trainer, 0.005)
        # Noise can make the line slope down, and no example is free.
        per_example = max(seconds - smaller_seconds, seconds / GROWTH) / (size - smaller)
        larger = min(GROWTH * size, train.batch_size)
        if smaller and seconds + per_example * (larger - size) > LONGEST_STEP_SECONDS:
            return seconds + per_example * (train.batch_size - size)
        size, smaller, smaller_seconds = larger, size, seconds
    trainer.settings = train.model_copy(update={"accumulate": min(train.accumulate, GROWTH)})
    return (yield from _time_steps(trainer, duration))


def _time_steps(trainer: Trainer, duration: float) -> Job[float]:
    """Seconds per step."""
    bursts, spent = Bursts(), 0.0
    trainer.advance([1e-9])  # the first step is slow
    while spent < duration:
        yield Working("timing a few steps")
        with bursts.timing(size := min(bursts.size, trainer.objective.config.total_steps)):
            trainer.advance([1e-9] * size)
        spent += bursts.last_seconds
    return 1 / bursts.steps_per_second
