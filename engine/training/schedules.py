"""The learning rate as a function of the step."""

import math

from engine.config import TrainSettings


def learning_rate(train: TrainSettings, step: int) -> float:
    """The rate of the step taken once `step` steps are done. It is never zero during warm-up or a decay."""
    if step < train.warmup_steps:
        return train.lr * (step + 1) / (train.warmup_steps + 1)
    if train.schedule == "constant" or step < (start := train.decay_step):
        return train.lr
    progress = min(1.0, (step - start) / max(1, train.steps - start))
    if train.schedule == "step":
        left = 0.0
    elif train.schedule == "linear":
        left = 1 - progress
    else:
        left = (1 + math.cos(math.pi * progress)) / 2
    return train.lr * (train.final_lr_ratio + (1 - train.final_lr_ratio) * left)


def lr_share(train: TrainSettings, step: int) -> float:
    """The coming step's rate over `lr`; where none is coming, that of the last one that moved the weights."""
    # Only a step down to zero reaches zero within the run, and it comes straight from `lr`.
    return learning_rate(train, min(step, train.steps - 1)) / train.lr or 1.0
