"""Which losses a chart's scale must cover. A spike is left above it, instead of flattening the rest."""

import math
from collections.abc import Iterable, Sequence

EARLY_SHARE, HEIGHT = 0.1, 10  # a spike is this early in the run, or this many times the median


def without_spikes(points: Iterable[tuple[float, float]], early_height: float = 0) -> list[float]:
    """From steps and their losses. Early ones stay if they are within `early_height` times the median."""
    finite = [(step, loss) for step, loss in points if math.isfinite(loss)]
    if not finite:
        return []
    last = max(step for step, _ in finite)
    settled = sorted(loss for step, loss in finite if step >= last * EARLY_SHARE)
    median, losses = abs(settled[(len(settled) - 1) // 2]), [loss for _, loss in finite]
    early = (loss for loss in losses if loss <= early_height * median)
    return [min(losses), *early, *(loss for loss in settled if loss <= HEIGHT * median)]


def lr_finder_ceiling(losses: Sequence[float]) -> float:
    """A little above where the loss began. The blow-up at the end would flatten the valley."""
    lowest = min(losses)
    start = max(losses[: losses.index(lowest) + 1])
    return start + 0.3 * (start - lowest) + 0.02 * abs(start)
