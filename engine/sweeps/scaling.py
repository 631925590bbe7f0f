"""A scaling law: loss = scale * parameters ^ -exponent, which is a straight line on logarithmic axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import correlation, linear_regression

from engine.events import SweepRow

FEWEST_SIZES = 3
Point = tuple[float, float]  # parameters, and validation loss


@dataclass(frozen=True)
class PowerLaw:
    scale: float
    exponent: float
    r_squared: float  # the share of the variation that it explains

    def loss(self, parameters: float) -> float:
        return self.scale * math.pow(parameters, -self.exponent)

    def __str__(self) -> str:
        return f"loss = {self.scale:.3g} N^{-self.exponent:.3f}, R² {self.r_squared:.3f}"


def points_of(rows: Sequence[SweepRow]) -> list[Point]:
    """Of the finished rows, by size. None, unless their losses can be compared."""
    scored = [row for row in rows if row.val_loss_mean and row.parameters]
    if len({row.yardstick for row in scored}) > 1:
        return []
    return sorted((row.parameters, row.val_loss_mean or 0.0) for row in scored)


def fit_power_law(points: Sequence[Point]) -> PowerLaw | None:
    """By least squares on the logarithms."""
    sizes, losses = ([math.log(point[axis]) for point in points] for axis in (0, 1))
    if len(set(sizes)) < FEWEST_SIZES or len(set(losses)) < 2:
        return None
    slope, intercept = linear_regression(sizes, losses)
    return PowerLaw(math.exp(min(intercept, 700)), -slope, correlation(sizes, losses) ** 2)
