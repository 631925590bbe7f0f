"""A context that grows. Attention costs more in a long stretch, and early steps learn only what is near."""

from dataclasses import replace

from engine.training.batches import Batch

PARTS = 4


def cut_short(batch: Batch) -> Batch:
    """The same tokens in more rows: (B, T) -> (4 B, T / 4). A window model's batch stays as it is."""
    if (length := batch.targets.shape[1]) % PARTS:
        return batch
    inputs, targets = (each.reshape(-1, length // PARTS) for each in (batch.inputs, batch.targets))
    return replace(batch, inputs=inputs, targets=targets)
