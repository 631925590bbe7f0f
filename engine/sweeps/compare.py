"""A sweep's rows: mean, spread, and a comparison with the best."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean, stdev

from engine.errors import UserError
from engine.events import SweepRow
from engine.runs.checkpoint import read_header
from engine.runs.status import RunStatus
from engine.sweeps.noise import beyond_seed_noise
from engine.sweeps.plan import Arm

LOSS, BITS = "val_loss", "val_bits_per_char"


@dataclass(frozen=True, eq=False)
class _Outcome:
    """What an arm's runs have come to so far."""

    arm: Arm
    statuses: list[RunStatus]

    @property
    def yardstick(self) -> str:
        return max((status.yardstick for status in self.statuses), default="")

    @property
    def diverged(self) -> int:
        return sum(status.status == "diverged" for status in self.statuses)

    def scores(self, metric: str) -> list[float]:
        """One for each finished seed that has it."""
        finished = (status.metrics for status in self.statuses if status.status == "finished")
        return [metrics[metric] for metrics in finished if metric in metrics]

    @property
    def has_true_bits(self) -> bool:
        """Whether its bits per character are the price of the whole validation text."""
        runs = zip(self.arm.runs, self.statuses, strict=True)
        finished = [run for run, status in runs if status.status == "finished"]
        return bool(self.scores(BITS)) and _keeps_every_character(
            finished[0].checkpoint_file(), self.yardstick
        )


def rows(arms: list[Arm]) -> tuple[SweepRow, ...]:
    outcomes = [_Outcome(arm, [run.status() for run in arm.runs]) for arm in arms]
    groups = _comparable_groups([outcome for outcome in outcomes if outcome.scores(LOSS)])
    group_of = {outcome: group for group in groups for outcome in group}
    return tuple(_row(outcome, group_of.get(outcome, []), groups) for outcome in outcomes)


def _comparable_groups(scored: list[_Outcome]) -> list[list[_Outcome]]:
    """Those that were scored on the same tokens, or on every character of the same text. The best first."""
    groups = defaultdict(list)
    for outcome in scored:
        groups[(outcome.has_true_bits and outcome.arm.val_digest) or outcome.yardstick].append(outcome)
    for group in groups.values():
        metric = _metric(group)
        group.sort(key=lambda outcome: fmean(outcome.scores(metric)))
    return list(groups.values())


def _metric(group: list[_Outcome]) -> str:
    """A loss is per token, and a longer token is harder to guess."""
    return BITS if len({outcome.yardstick for outcome in group}) > 1 else LOSS


def _row(outcome: _Outcome, peers: list[_Outcome], groups: list[list[_Outcome]]) -> SweepRow:
    arm, losses = outcome.arm, outcome.scores(LOSS)
    bits = outcome.scores(BITS) if outcome.has_true_bits else []
    is_ranked = len(peers) > 1
    if losses:
        comparison, brief = (words + _caveats(outcome) for words in _comparison(outcome, peers, groups))
    else:
        comparison = brief = f"failed: {arm.error}" if arm.error else "diverged" if outcome.diverged else ""
    return SweepRow(
        label=arm.label,
        settings=arm.settings,
        run_dirs=tuple(run.path for run in arm.runs),
        finished=len(losses),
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
        error=arm.error,
    )


def _comparison(outcome: _Outcome, peers: list[_Outcome], groups: list[list[_Outcome]]) -> tuple[str, str]:
    """In full, and briefly."""
    best, metric = peers[0], _metric(peers)
    if outcome is best:
        words = _as_the_best(peers, [other for group in groups if group is not peers for other in group])
        return words, words
    scores, best_scores = outcome.scores(metric), best.scores(metric)
    gap = f"+{fmean(scores) - fmean(best_scores):.3f}{' bits' if metric == BITS else ''}"
    if min(len(scores), len(best_scores)) < 2:
        return f"{gap}, seed noise unknown", f"{gap} (one seed)"
    pairs = sum(math.comb(len(group), 2) for group in groups)
    side = "beyond" if beyond_seed_noise(scores, best_scores, pairs) else "within"
    return f"{gap}, {side} seed noise", f"{gap}, {side} noise"


def _as_the_best(peers: list[_Outcome], outsiders: list[_Outcome]) -> str:
    if len(peers) == 1:
        return "other data or tokens: not ranked" if outsiders else ""
    if any(other.arm.val_digest == peers[0].arm.val_digest for other in outsiders):
        return "best by bits/char" if _metric(peers) == BITS else "best with these tokens"
    return "best on this data" if outsiders else "best"


def _caveats(outcome: _Outcome) -> str:
    """What a row's mean hides."""
    caveats = []
    if outcome.diverged:
        caveats.append(f"{outcome.diverged} diverged")
    if one_answer := len(outcome.scores("val_one_answer")):
        caveats.append(f"one answer in {one_answer} of {len(outcome.scores(LOSS))}")
    if outcome.arm.error:
        caveats.append(f"a seed is left out: {outcome.arm.error}")
    return f" ({'; '.join(caveats)})" if caveats else ""


def _mean(scores: list[float]) -> float | None:
    return fmean(scores) if scores else None


def _spread(scores: list[float]) -> float | None:
    return stdev(scores) if len(scores) > 1 else None


@lru_cache(maxsize=1024)
def _keeps_every_character(checkpoint: Path, yardstick: str) -> bool:
    """Words lose spacing and all that is rare, and a normaliser such as GPT-1's loses case.

    Rows are measured twice a second, so the answer is kept for as long as `yardstick` stays the same.
    """
    try:
        tokenizer = read_header(checkpoint).tokenizer
    except UserError:
        return False
    if tokenizer["type"] == "bpe":
        return not json.loads(tokenizer["definition"]).get("normalizer")
    return bool(tokenizer["type"] == "char")
