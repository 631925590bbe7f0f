"""Choose the losses that a chart's y axis covers. Spikes are left out, or they would flatten the curve."""

import math
from collections.abc import Iterable, Sequence

EARLY_SHARE = 0.1  # Losses in this first part of a run count as its initial spike.
SPIKE_RATIO = 10  # A later loss is a spike if it is more than this many times the median.


def without_spikes(points: Iterable[tuple[float, float]], early_height: float = 0) -> list[float]:
    """Return the losses that are not spikes. An early one is kept up to `early_height` times the median."""
    finite = [(step, loss) for step, loss in points if math.isfinite(loss)]
    if not finite:
        return []
    last = max(step for step, _ in finite)
    settled = sorted(loss for step, loss in finite if step >= last * EARLY_SHARE)
    median, losses = abs(settled[(len(settled) - 1) // 2]), [loss for _, loss in finite]
    early = (loss for loss in losses if loss <= early_height * median)
    return [min(losses), *early, *(loss for loss in settled if loss <= SPIKE_RATIO * median)]


def lr_finder_ceiling(losses: Sequence[float]) -> float:
    """Return a top for the y axis, just above the initial loss, so that the final blow-up is cut off."""
    lowest = min(losses)
    start = max(losses[: losses.index(lowest) + 1])
    return start + 0.3 * (start - lowest) + 0.02 * abs(start)
