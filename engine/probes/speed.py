"""How large a model is and how fast it trains, measured on a copy that is thrown away."""

from engine.config import Config
from engine.events import Estimate, Working
from engine.models.sizes import layer_sizes
from engine.training.bursts import Bursts
from engine.training.objective import Job
from engine.training.setup import build_objective
from engine.training.trainer import Trainer

TRAINING_SHARE = 0.92  # of a run's time; the rest is validation and saving


def measure(config: Config) -> Job[Estimate]:
    objective = yield from build_objective(config)
    config, minutes = objective.config, config.train.minutes
    trainer, bursts = Trainer(objective), Bursts()
    trainer.advance([1e-9])  # the first step is slow
    spent = 0.0
    while spent < (min(2.0, 3 * minutes) if minutes else 0.15):
        yield Working("timing a few steps")
        with bursts.timing(size := min(bursts.size, config.total_steps)):
            trainer.advance([1e-9] * size)
        spent += bursts.last_seconds
    speed = bursts.steps_per_second * TRAINING_SHARE
    # Two digits are all that such a measurement is good for.
    steps = max(1, int(float(f"{60 * minutes * speed:.2g}"))) if minutes else config.total_steps
    estimate = Estimate(tuple(layer_sizes(config.model, len(objective.tokenizer))), 1 / speed, steps)
    yield estimate
    return estimate
