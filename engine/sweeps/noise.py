"""Whether a gap between two variants is more than their seeds would give by chance."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

FALSE_ALARMS = 0.05  # the share of sweeps of equal variants that may claim any difference at all


def beyond_seed_noise(scores: Sequence[float], others: Sequence[float], pairs: int) -> bool:
    """Student's t-test on two variants with at least two seeds each, in a sweep of this many `pairs`.

    The best row is picked after the fact, so any two rows might have been the pair with the widest gap.
    They all share the false alarms (Bonferroni's correction). The spread is that of these two rows alone:
    one that thrashes at a high rate says nothing about the noise of the rest.
    """
    freedom = len(scores) + len(others) - 2
    pooled = sum((len(each) - 1) * variance(each) for each in (scores, others)) / freedom
    error = math.sqrt(pooled * (1 / len(scores) + 1 / len(others)))
    gap = abs(fmean(scores) - fmean(others))
    if not error:  # as for a count bigram, which no seed affects
        return gap > 0
    return p_value(gap / error, freedom) < FALSE_ALARMS / pairs


def p_value(t: float, freedom: int) -> float:
    """The chance that Student's t is this far from zero, on either side.

    For whole degrees of freedom it is a finite series in the cosine of an angle.
    """
    angle = math.atan(t / math.sqrt(freedom))
    is_odd = freedom % 2
    series, term = 0.0, math.cos(angle) if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    nearer = math.sin(angle) * series
    return 1 - (2 / math.pi * (angle + nearer) if is_odd else nearer)
