"""A sweep's rows: mean, spread, and a comparison with the best."""

from dataclasses import replace
from statistics import fmean, stdev

from engine.events import SweepRow
from engine.sweeps.plan import Arm

# Student's t for 95% two-sided confidence, by degrees of freedom.
T_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 12: 2.18, 20: 2.09, 60: 2.0}


def rows(arms: list[Arm]) -> tuple[SweepRow, ...]:
    measured = [_measure(arm) for arm in arms]
    return tuple(replace(row, comparison=compare(row, measured)) for row in measured)


def _measure(arm: Arm) -> SweepRow:
    statuses = [run.status() for run in arm.runs]
    finished = [status.metrics for status in statuses if status.status == "finished"]

    def mean(metric: str) -> float | None:
        return fmean(metrics[metric] for metrics in finished) if finished and metric in finished[0] else None

    return SweepRow(
        label=arm.label,
        settings=arm.settings,
        run_dirs=tuple(run.path for run in arm.runs),
        finished=len(finished),
        diverged=sum(status.status == "diverged" for status in statuses),
        val_loss_mean=mean("val_loss"),
        val_loss_std=stdev(metrics["val_loss"] for metrics in finished) if len(finished) > 1 else None,
        train_loss_mean=mean("train_loss"),
        val_accuracy_mean=mean("val_accuracy"),
        parameters=statuses[0].parameters,
        yardstick=max(status.yardstick for status in statuses),
        comparison="",
    )


def compare(row: SweepRow, everyone: list[SweepRow]) -> str:
    if row.val_loss_mean is None:
        return "diverged" if row.diverged else ""
    scored = [other for other in everyone if other.val_loss_mean is not None]
    peers = [other for other in scored if other.yardstick == row.yardstick]
    if len(peers) == 1:
        return "other data or tokens: not ranked" if len(scored) > 1 else ""
    best = min(peers, key=lambda other: other.val_loss_mean or 0)
    caveat = f" ({row.diverged} diverged)" if row.diverged else ""
    if best is row:
        return ("best" if len(peers) == len(scored) else "best on this data") + caveat
    gap = row.val_loss_mean - (best.val_loss_mean or 0)
    if row.val_loss_std is None or best.val_loss_std is None:
        return f"+{gap:.3f}, seed noise unknown{caveat}"
    freedom = row.finished + best.finished - 2
    pooled = ((row.finished - 1) * row.val_loss_std**2 + (best.finished - 1) * best.val_loss_std**2) / freedom
    error = (pooled * (1 / row.finished + 1 / best.finished)) ** 0.5
    beyond = gap > error * T_95[max(known for known in T_95 if known <= freedom)]
    return f"+{gap:.3f}, {'beyond' if beyond else 'within'} seed noise{caveat}"
