"""A scale from values to the unit interval, and its ticks."""

import math
from collections.abc import Iterable

from tui_app.text import compact

LIMIT = 1e100  # values are clamped to this, so that no arithmetic on them overflows


class Axis:
    """Spans the finite ones of `values`, and a `margin` (a share of that span) on each side."""

    def __init__(self, values: Iterable[float], *, log: bool = False, margin: float = 0.0) -> None:
        self.log = log
        scaled = [self._scaled(value) for value in values if math.isfinite(value) and (value > 0 or not log)]
        low, high = (min(scaled), max(scaled)) if scaled else (0.0, 1.0)
        if high - low <= 1e-9 * max(abs(low), abs(high), 1e-9):
            low, high = low - max(0.5, abs(low) / 10), high + max(0.5, abs(high) / 10)
        self._low, self._high = low - margin * (high - low), high + margin * (high - low)

    def _scaled(self, value: float) -> float:
        value = min(max(value, 1 / LIMIT if self.log else -LIMIT), LIMIT)
        return math.log10(value) if self.log else value

    def share(self, value: float) -> float:
        """0 at the low end and 1 at the high end. NaN stays NaN."""
        return (self._scaled(value) - self._low) / (self._high - self._low)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """At most about `most` round values, each with its label."""
        most = max(2, most)
        if not self.log:
            values = _round_values(self._low, self._high, most)
        elif self._high - self._low < 0.7:
            values = _round_values(10**self._low, 10**self._high, most)
        else:
            decades = range(math.floor(self._low), math.ceil(self._high) + 1)
            for multiples in ((1, 2, 3, 5), (1, 3), (1,)):
                values = [
                    m * 10.0**d for d in decades for m in multiples if 0 <= self.share(m * 10.0**d) <= 1
                ]
                if len(values) <= most:
                    break
            values = values[:: -(-len(values) // most) or 1]
        labels = [compact(value) for value in values]
        if len(set(labels)) < len(labels):  # a close-up
            labels = [f"{value:,.10g}" for value in values]
        return list(zip(values, labels, strict=True))


def round_up(value: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on."""
    decade = 10.0 ** math.floor(math.log10(value))
    return next(multiple * decade for multiple in (1, 2, 5, 10, 20) if multiple * decade >= value)


def _round_values(low: float, high: float, most: int) -> list[float]:
    step = round_up((high - low) / most)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
