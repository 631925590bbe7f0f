"""A context that grows. Attention costs more in a long stretch, and early steps learn only what is near."""

from dataclasses import replace

from engine.config import Config
from engine.training.batches import Batch

PARTS = 4
MOST_OF_A_RUN = 0.8  # the rest must teach it the whole context, on which it is scored


def short_steps(config: Config) -> float:
    train = config.train
    return min(train.short_steps, MOST_OF_A_RUN * train.steps) if config.uses("train.short_steps") else 0


def cut_short(batch: Batch) -> Batch:
    """The same tokens in more rows: (B, T) -> (4 B, T / 4). A window model's batch stays as it is."""
    if (length := batch.targets.shape[1]) % PARTS:
        return batch
    inputs, targets = (each.reshape(-1, length // PARTS) for each in (batch.inputs, batch.targets))
    return replace(batch, inputs=inputs, targets=targets)
