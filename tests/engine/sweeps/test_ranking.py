"""What a sweep's rows claim, from made-up scores."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from engine.runs.status import RunStatus
from engine.sweeps.compare import p_value, rows
from engine.sweeps.plan import VariantRuns


@dataclass
class ScoredRun:
    metrics: dict[str, float]
    path = Path("run")

    def status(self):
        return RunStatus(status="finished", metrics=self.metrics, yardstick="same")


def comparisons(*losses_by_row, **metrics):
    arms = [
        VariantRuns("", {}, tuple(ScoredRun({"val_loss": loss} | metrics) for loss in losses))
        for losses in losses_by_row
    ]
    return [row.comparison for row in rows(arms)]


@pytest.mark.parametrize(
    ("t", "freedom", "p"),
    [(12.706, 1, 0.05), (4.303, 2, 0.05), (5.841, 3, 0.01), (8.610, 4, 0.001), (2.093, 19, 0.05), (0, 7, 1)],
)
def test_p_values_are_those_of_the_printed_tables(t, freedom, p):
    assert p_value(t, freedom) == pytest.approx(p, rel=0.001)


@pytest.mark.parametrize(
    ("best", "other", "words"),
    [
        ([2.0, 2.001], [2.1, 2.101], "+0.100, beyond seed noise"),
        ([1.9, 2.1], [2.0, 2.2], "+0.100, within seed noise"),
        ([2.0], [2.1, 2.1], "+0.100, seed noise unknown"),
        ([2.0, 2.0], [2.1, 2.1], "+0.100, beyond seed noise"),
        ([2.0, 2.0], [2.0, 2.0], "+0.000, within seed noise"),
    ],
)
def test_a_gap_is_judged_against_the_spread(best, other, words):
    assert comparisons(best, other) == ["best", words]


def share_that_claim_a_gap(true_losses, seeds, sweeps):
    noise = random.Random(0)
    claims = 0
    for _ in range(sweeps):
        losses = ([noise.gauss(loss, 0.01) for _ in range(seeds)] for loss in true_losses)
        claims += any("beyond" in words for words in comparisons(*losses))
    return claims / sweeps


@pytest.mark.parametrize(("variants", "seeds"), [(3, 2), (5, 2), (5, 3), (8, 2), (8, 5), (20, 3)])
def test_at_most_one_sweep_of_equal_rows_in_twenty_claims_a_gap(variants, seeds):
    assert share_that_claim_a_gap([2.0] * variants, seeds, 1000) <= 0.05


def test_two_equal_rows_claim_one_exactly_that_often():
    three_standard_errors = 3 * math.sqrt(0.05 * 0.95 / 4000)
    assert share_that_claim_a_gap([2.0, 2.0], 3, 4000) == pytest.approx(0.05, abs=three_standard_errors)


def test_a_real_gap_is_still_found():
    assert share_that_claim_a_gap([2.0, 2.0, 2.0, 2.0, 2.08], 3, 200) > 0.95


def test_a_row_that_thrashes_does_not_hide_a_gap_between_steady_ones():
    assert "beyond" in comparisons([2.0, 2.002], [2.1, 2.102], [3.0, 5.0])[1]


def test_a_row_says_when_its_models_give_one_answer():
    assert comparisons([0.5, 0.5], [0.6, 0.6], val_one_answer=1)[0] == "best (one answer in 2 of 2)"
