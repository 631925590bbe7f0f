"""A context that grows. Attention costs more in a long stretch, and early steps learn only what is near."""

from dataclasses import replace

from engine.config import Config
from engine.training.batches import Batch

PARTS = 4
MOST_OF_A_RUN = 0.8  # the rest must teach it the whole context, on which it is scored


def short_steps(config: Config) -> float:
    """How many steps have the short context. If the run's length changes during them, so does their limit."""

    def limit(steps: int) -> float:
        return min(config.train.short_steps, MOST_OF_A_RUN * steps)

    if not config.train.short_steps or not config.uses("train.short_steps"):
        return 0
    end = limit(config.train.steps)
    for change in sorted(config.changes, key=lambda change: change.step):
        if "train.steps" in change.set and change.step < end:
            end = max(change.step, limit(change.set["train.steps"]))
    return end


def cut_short(batch: Batch) -> Batch:
    """The same tokens in more rows: (B, T) -> (4 B, T / 4). A window model's batch stays as it is."""
    if (length := batch.targets.shape[1]) % PARTS:
        return batch
    inputs, targets = (each.reshape(-1, length // PARTS) for each in (batch.inputs, batch.targets))
    return replace(batch, inputs=inputs, targets=targets)
