"""Summarise each variant (combination of settings) of a sweep as a row: mean, spread and gap to the best."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import correlation, fmean, linear_regression, stdev, variance

from engine.errors import UserError, explain
from engine.events import SweepRow
from engine.runs.checkpoint import read_header
from engine.runs.folder import RunFolder
from engine.runs.status import Headline, RunStatus
from engine.sweeps.members import RecordedRow, SweepRecord
from engine.sweeps.plan import VariantRuns
from engine.text import by_number

SIGNIFICANCE = 0.05  # the highest chance that a sweep reports a difference between equal variants
BITS = "val_bits_per_char"
FEWEST_SIZES = 3  # A power law is fitted only to at least this many model sizes.
Point = tuple[float, float]  # parameters, and validation loss
# If the user has altered one of a sweep's runs, the run that replaces it has an extra number at the end.
RUN_NAME = re.compile(r"(?P<number>\d+)-(?P<label>.+)-seed(?P<seed>\d+)(-\d+)?")


def beyond_seed_noise(scores: Sequence[float], others: Sequence[float], pairs: int) -> bool:
    """Run Student's t-test on two variants, each of which has at least two seeds.

    The best row is picked after the fact, so the threshold is divided by the number of `pairs` of rows in the
    sweep (Bonferroni's correction). The variance is pooled over these two rows alone, because an unstable row
    says nothing about the noise of the others.
    """
    freedom = len(scores) + len(others) - 2
    pooled = sum((len(each) - 1) * variance(each) for each in (scores, others)) / freedom
    error = math.sqrt(pooled * (1 / len(scores) + 1 / len(others)))
    gap = abs(fmean(scores) - fmean(others))
    if not error:  # A count-based model gets the same score with every seed.
        return gap > 0
    return p_value(gap / error, freedom) < SIGNIFICANCE / pairs


def p_value(t: float, freedom: int) -> float:
    """Return the two-sided p-value of Student's t. Whole degrees of freedom give a finite series."""
    angle = math.atan(t / math.sqrt(freedom))
    is_odd = freedom % 2
    series = 0.0
    term = math.cos(angle) if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    partial_sum = math.sin(angle) * series
    return 1 - (2 / math.pi * (angle + partial_sum) if is_odd else partial_sum)


@dataclass(frozen=True, eq=False)
class _Outcome:
    variant: VariantRuns
    statuses: list[RunStatus]  # one for each seed's run

    @property
    def yardstick(self) -> str:  # a hash of the validation tokens; losses compare only if it is equal
        return max((status.yardstick for status in self.statuses), default="")

    @property
    def headline(self) -> Headline:  # the task's main metric, such as loss or accuracy
        started = (status for status in self.statuses if status.yardstick)
        return next(started, RunStatus()).headline

    @property
    def diverged(self) -> int:
        return sum(status.status == "diverged" for status in self.statuses)

    def scores(self, metric: str) -> list[float]:
        finished = (status.metrics for status in self.statuses if status.status == "finished")
        return [metrics[metric] for metrics in finished if metric in metrics]

    @property
    def has_lossless_bits(self) -> bool:
        """Whether its bits per character cover the whole validation text, with nothing lost in tokenizing."""
        runs = zip(self.variant.runs, self.statuses, strict=True)
        finished = [run for run, status in runs if status.status == "finished"]
        return bool(self.scores(BITS)) and _keeps_every_character(
            finished[0].checkpoint_file(), self.yardstick
        )


def rows(variants: list[VariantRuns]) -> tuple[SweepRow, ...]:
    outcomes = [_Outcome(variant, [run.status() for run in variant.runs]) for variant in variants]
    groups = _comparable_groups([outcome for outcome in outcomes if outcome.scores(outcome.headline.key)])
    group_of = {outcome: group for group in groups for outcome in group}
    return tuple(_row(outcome, group_of.get(outcome, []), groups) for outcome in outcomes)


def _comparable_groups(scored: list[_Outcome]) -> list[list[_Outcome]]:
    """Group the variants whose scores can be compared, and sort each group with the best first.

    They must share a headline metric, and be scored on the same tokens or on every character of the same
    text.
    """
    groups = defaultdict(list)
    for outcome in scored:
        digest = outcome.variant.val_digest
        is_by_text = outcome.headline.metric == "loss" and outcome.has_lossless_bits and digest
        groups[outcome.headline, digest if is_by_text else outcome.yardstick].append(outcome)
    for (headline, _), group in groups.items():
        metric = _metric(group)
        group.sort(key=lambda outcome: headline.as_loss(fmean(outcome.scores(metric))))
    return list(groups.values())


def _metric(group: list[_Outcome]) -> str:
    """Return the metric to rank by. Losses are per token, so different tokenizers need bits per character."""
    return BITS if len({outcome.yardstick for outcome in group}) > 1 else group[0].headline.key


def _row(outcome: _Outcome, peers: list[_Outcome], groups: list[list[_Outcome]]) -> SweepRow:
    variant, headline = outcome.variant, outcome.headline
    scores, losses = outcome.scores(headline.key), outcome.scores("val_loss")
    bits = outcome.scores(BITS) if outcome.has_lossless_bits else []
    is_ranked = len(peers) > 1
    if scores:
        comparison, brief = (words + _caveats(outcome) for words in _comparison(outcome, peers, groups))
    elif variant.error:
        comparison = brief = f"failed: {variant.error}"
    else:
        comparison = brief = "diverged" if outcome.diverged else ""
    return SweepRow(
        label=variant.label,
        settings=variant.settings,
        run_dirs=tuple(run.path for run in variant.runs),
        finished=len(scores),
        diverged=outcome.diverged,
        val_loss_mean=_mean(losses),
        val_loss_std=_spread(losses),
        train_loss_mean=_mean(outcome.scores("train_loss")),
        val_accuracy_mean=_mean(outcome.scores("val_accuracy")),
        parameters=max((status.parameters for status in outcome.statuses), default=0),
        yardstick=outcome.yardstick,
        comparison=comparison.strip(),
        val_bits_per_char_mean=_mean(bits),
        val_bits_per_char_std=_spread(bits),
        rank=peers.index(outcome) + 1 if is_ranked else None,
        ranked_by=_metric(peers) if is_ranked else None,
        brief=brief.strip(),
        error=variant.error,
        headline=headline.metric,
        headline_mean=_mean(scores),
        headline_std=_spread(scores),
        train_headline_mean=_mean(outcome.scores(f"train_{headline.metric}")),
    )


def _comparison(outcome: _Outcome, peers: list[_Outcome], groups: list[list[_Outcome]]) -> tuple[str, str]:
    """Describe a row's gap to the best row, in a long form and a short one."""
    best, metric = peers[0], _metric(peers)
    if outcome is best:
        words = _best_rows_comparison(
            peers, [other for group in groups if group is not peers for other in group]
        )
        return words, words
    scores, best_scores = outcome.scores(metric), best.scores(metric)
    gap = f"{fmean(scores) - fmean(best_scores):+.3f}{' bits' if metric == BITS else ''}"
    if min(len(scores), len(best_scores)) < 2:
        return f"{gap}, seed noise unknown", f"{gap} (one seed)"
    pairs = sum(math.comb(len(group), 2) for group in groups)
    side = "beyond" if beyond_seed_noise(scores, best_scores, pairs) else "within"
    return f"{gap}, {side} seed noise", f"{gap}, {side} noise"


def _best_rows_comparison(peers: list[_Outcome], outsiders: list[_Outcome]) -> str:
    if any(other.headline != peers[0].headline for other in outsiders):
        return f"best by {peers[0].headline.metric}" if len(peers) > 1 else "another metric: not ranked"
    if len(peers) == 1:
        return "other data or tokens: not ranked" if outsiders else ""
    if any(other.variant.val_digest == peers[0].variant.val_digest for other in outsiders):
        return "best by bits/char" if _metric(peers) == BITS else "best with these tokens"
    return "best on this data" if outsiders else "best"


def _caveats(outcome: _Outcome) -> str:
    caveats = []
    if outcome.diverged:
        caveats.append(f"{outcome.diverged} diverged")
    if one_answer := len(outcome.scores("val_one_answer")):
        caveats.append(f"one answer in {one_answer} of {len(outcome.scores(outcome.headline.key))}")
    if outcome.variant.error:
        caveats.append(f"a seed is left out: {outcome.variant.error}")
    return f" ({'; '.join(caveats)})" if caveats else ""


def _mean(scores: list[float]) -> float | None:
    return fmean(scores) if scores else None


def _spread(scores: list[float]) -> float | None:
    return stdev(scores) if len(scores) > 1 else None


@lru_cache(maxsize=1024)
def _keeps_every_character(checkpoint: Path, yardstick: str) -> bool:
    """Return whether a run's tokenizer is lossless. Word tokenizers and normalising ones are not.

    Rows are rebuilt twice a second, so the answer is cached. `yardstick` is only part of the cache key.
    """
    try:
        tokenizer = read_header(checkpoint).tokenizer
    except UserError:
        return False
    if tokenizer["type"] == "bpe":
        return not json.loads(tokenizer["definition"]).get("normalizer")
    return bool(tokenizer["type"] == "char")


@dataclass(frozen=True)
class PowerLaw:
    scale: float
    exponent: float
    r_squared: float  # the share of the variance that the law explains

    def loss(self, parameters: float) -> float:
        return self.scale * math.pow(parameters, -self.exponent)

    def __str__(self) -> str:
        return f"loss = {self.scale:.3g} N^{-self.exponent:.3f}, R² {self.r_squared:.3f}"


def points_of(rows: Sequence[SweepRow]) -> list[Point]:
    """Return the size and loss of each finished row, or an empty list if the losses are not comparable."""
    scored = [row for row in rows if row.val_loss_mean and row.parameters]
    if len({row.yardstick for row in scored}) > 1:
        return []
    return sorted((row.parameters, row.val_loss_mean or 0.0) for row in scored)


def fit_power_law(points: Sequence[Point]) -> PowerLaw | None:
    sizes, losses = ([math.log(point[axis]) for point in points] for axis in (0, 1))
    if len(set(sizes)) < FEWEST_SIZES or len(set(losses)) < 2:
        return None
    slope, intercept = linear_regression(sizes, losses)
    return PowerLaw(math.exp(min(intercept, 700)), -slope, correlation(sizes, losses) ** 2)


def stored_variants(folder: Path) -> list[VariantRuns]:
    """Read a sweep's variants from its folder. Any other folder gives an empty list."""
    return [_stored_variant(folder, row) for row in SweepRecord.read(folder).rows or _rows_by_name(folder)]


def _stored_variant(folder: Path, row: RecordedRow) -> VariantRuns:
    """A run that is missing or damaged is left out, and the row's error says so."""
    runs = []
    error = None
    for name in row.runs:
        try:
            run = RunFolder.open(folder / name)
            run.status()
        except (UserError, OSError) as failure:
            error = explain(failure)
        else:
            runs.append(run)
    return VariantRuns(row.label, row.settings, tuple(runs), row.val_digest, error)


def _rows_by_name(folder: Path) -> list[RecordedRow]:
    """Release 0.2.0 kept no record, but the names of its runs give their variants and seeds."""
    variants: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in sorted((path.name for path in folder.glob("*-seed*")), key=by_number):
        if match := RUN_NAME.fullmatch(name):
            variants[match["number"], match["label"]][match["seed"]] = name
    return [
        RecordedRow(label=label, settings={}, val_digest="", runs=list(by_seed.values()))
        for (_, label), by_seed in variants.items()
    ]
