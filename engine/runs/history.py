"""Reads a run's logs as they grow, whether the run is over, or training in this or another process."""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine.config.fields import show
from engine.runs.folder import RunFolder
from engine.runs.log import entries_in, read_entries

Floats = NDArray[np.float64]
Unit = Literal["step", "tokens", "seconds"]  # The x-axis of a chart that compares runs.
MAX_BUCKETS = 8192
READ_ROWS = 1 << 20


@dataclass(frozen=True)
class Curve:
    """A per-step series, reduced to groups of consecutive steps so that it can be drawn."""

    steps: Floats  # The middle step of each group, counted from 1.
    mean: Floats
    single: Floats  # The value at each group's first step, which shows the noise.
    peak: float  # The highest value at any single step.


class RunHistory:
    """A run's logs in bounded memory. Steps are averaged in buckets, and details are read on demand."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.status = run.status()
        self.config = run.config()
        self.entries: list[dict[str, Any]] = []  # The lines of log.jsonl.
        self.progress: list[dict[str, Any]] = []  # The lines of progress.jsonl.
        self.step = 0  # The last logged step, which may be ahead of the checkpoint.
        self._stamps: dict[Path, tuple[int, int]] = {}  # Each file's last modification time and size.
        self._log_offset, self._last_line = 0, b""
        self._forget_steps()
        self.refresh()

    def refresh(self) -> bool:
        """Read what has been written since the last call, and return whether anything changed."""
        run = self.run
        before = (self.status, self.step, self.config, len(self.entries))
        RunFolder.open(run.path)  # This raises if the run has been deleted.
        if self._has_changed(run.status_file) or self.status.status == "training":
            self.status = run.status()
        if self._has_changed(run.config_file):
            self.config = run.config()
        if self._has_changed(run.log_file):
            self._read_new_entries()
        if self._has_changed(run.progress_file):
            self.progress = entries_in(run.progress_file)
        if self._has_changed(run.steps_file):
            self._read_new_steps()
        return before != (self.status, self.step, self.config, len(self.entries))

    @property
    def columns(self) -> tuple[str, ...]:
        return ("lr", *self.status.series)

    @property
    def levels(self) -> dict[str, float]:
        """Baseline scores by name. When fine-tuning, the score at step 0 ("base") replaces the bigram's."""
        levels, first_score = self.status.levels, dict(self.scores()).get(0)
        if self.config.decided_by_base and "bigram" in levels and first_score is not None:
            del levels["bigram"]
            levels["base"] = first_score
        return levels

    def curve(self, column: str = "loss", points: int = 200, start: int = 0, end: int | None = None) -> Curve:
        """Return a column over the steps after `start` and up to `end`, in at most `points` groups."""
        end = self.step if end is None else min(end, self.step)
        start = max(0, min(start, end))
        index = self.columns.index(column)
        if end - start < 4 * points * self._stride:
            stride = 1
            means = singles = peaks = self.rows(start, end)[:, index]
        else:
            stride, start = self._stride, start - start % self._stride
            buckets = (self._means, self._singles, self._peaks)
            means, singles, peaks = (each[start // stride : end // stride, index] for each in buckets)
        # Rounding the group size up to a power of two keeps the chart from flickering as the run grows.
        group = 1 << max(0, math.ceil(len(means) / max(1, points)) - 1).bit_length()
        firsts = np.arange(0, len(means), group)
        sizes = np.diff(firsts, append=len(means))
        with np.errstate(all="ignore"):
            mean = np.add.reduceat(means, firsts) / sizes if len(means) else means
        middles = start + firsts * stride + (sizes * stride + 1) / 2
        return Curve(middles, mean, singles[firsts], float(peaks.max(initial=-math.inf)))

    def scores(self, metric: str | None = None) -> list[tuple[int, float]]:
        """Return each logged (step, value) of a metric. The default is the main validation metric."""
        metric = metric or self.status.headline.key
        return [(e["step"], e["metrics"][metric]) for e in self.entries if metric in e["metrics"]]

    def scores_beside_others(self, last_step: int, metric: str | None = None) -> list[tuple[int, float]]:
        """Return `scores` for a chart of several runs. A count-based model gives a horizontal line."""
        scores = self.scores(metric)
        if scores and not self.config.model.learns_by_gradient:
            return [(0, scores[-1][1]), (last_step, scores[-1][1])]
        return scores

    def timeline(self, most: float = math.inf, until: int | None = None) -> list[tuple[int, list[str]]]:
        """Return the logged samples at up to `most` steps. Early steps, which differ most, are favoured."""
        stages = [(entry["step"], entry["samples"]) for entry in self.entries if entry.get("samples")]
        stages = [stage for stage in stages if until is None or stage[0] <= until]
        if len(stages) <= most:
            return stages
        picks = [max(n, round((len(stages) - 1) * (n / (most - 1)) ** 2)) for n in range(int(most) - 1)]
        return [stages[index] for index in (*picks, -1)]

    def updates(self) -> dict[str, list[tuple[int, float]]]:
        """Return each weight matrix's update-to-weight ratio, at the steps where it was measured."""
        newest = self.progress[-1].get("updates", {}) if self.progress else {}  # This orders the layers.
        series: dict[str, list[tuple[int, float]]] = {layer: [] for layer in newest}
        for entry in self.progress:
            for layer, ratio in entry.get("updates", {}).items():
                series.setdefault(layer, []).append((entry["step"], ratio))
        return series

    def spent(self, steps: ArrayLike, unit: Unit) -> Floats | None:
        """Convert steps to tokens or seconds. Return None if the run is too old to have recorded them."""
        status, last = self.status, max(1, self.step)
        if unit == "step":
            return np.asarray(steps, np.float64)
        if unit == "seconds":
            known = {entry["step"]: entry["metrics"].get("seconds", 0.0) for entry in self.progress}
            known = dict(sorted(({0: 0.0, status.step: status.train_seconds} | known).items()))
            if (newest := max(known)) == 0:
                return None
            known[max(last, newest)] = known[newest] * max(last, newest) / newest
        elif status.tokens_per_example:
            edges = sorted({0, last, *(change.step for change in self.config.changes if change.step < last)})
            batches = [
                self.config.at(first).train.batch_size * (end - first) for first, end in pairwise(edges)
            ]
            known = dict(zip(edges, np.cumsum([0, *batches]) * status.tokens_per_example, strict=True))
        else:
            return None
        return np.asarray(np.interp(np.asarray(steps, np.float64), list(known), list(known.values())))

    def marks(self) -> list[tuple[int, str]]:
        """Return a (step, label) for each change of settings, and for the drop of a step-decay schedule."""
        marks = [
            (change.step, ", ".join(f"{key.partition('.')[2]} {show(v)}" for key, v in change.set.items()))
            for change in self.config.changes
        ]
        train = self.config.at(self.step).train
        if train.schedule == "step":
            marks.append((train.decay_step, f"lr {train.lr * train.final_lr_ratio:.3g}"))
        return sorted(mark for mark in marks if mark[0] <= self.step)

    def _has_changed(self, path: Path) -> bool:
        try:
            stat = path.stat()
        except OSError:  # The file does not exist yet, or is being replaced.
            return False
        previous = self._stamps.get(path)
        self._stamps[path] = (stat.st_mtime_ns, stat.st_size)
        return previous != self._stamps[path]

    def rows(self, start: int, end: int) -> Floats:
        width = len(self.columns)
        data = b""
        if end > start:
            with suppress(FileNotFoundError), self.run.steps_file.open("rb") as file:
                file.seek(4 * width * start)
                data = file.read(4 * width * (end - start))
        values = np.frombuffer(data, "<f4", len(data) // (4 * width) * width)
        return values.reshape(-1, width).astype(np.float64)

    def _read_new_entries(self) -> None:
        with self.run.log_file.open("rb") as file:
            file.seek(self._log_offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # A resumed run has rewound the log.
                file.seek(0)
                self.entries, self._log_offset, self._last_line = [], 0, b""
            lines = [line for line in file.read().splitlines(keepends=True) if line.endswith(b"\n")]
        if lines:
            self.entries = self.entries + read_entries(b"".join(lines))
            self._log_offset += sum(map(len, lines))
            self._last_line = lines[-1]

    def _forget_steps(self) -> None:
        self._stride = 1  # The number of steps in each bucket.
        self._means = self._singles = self._peaks = np.empty((0, len(self.columns)))
        self._last_row = b""

    def _read_new_steps(self) -> None:
        # A resumed run rewrites the steps after its checkpoint.
        rewritten = self.rows(max(0, self.step - 1), self.step).tobytes() != self._last_row
        if rewritten or self._means.shape[1] != len(self.columns):
            self._forget_steps()
        self.step = self.run.steps_file.stat().st_size // (4 * len(self.columns))
        while self.step // self._stride > MAX_BUCKETS:
            pairs = len(self._means) // 2 * 2
            self._means = (self._means[0:pairs:2] + self._means[1:pairs:2]) / 2
            self._singles = self._singles[0:pairs:2]
            self._peaks = np.maximum(self._peaks[0:pairs:2], self._peaks[1:pairs:2])
            self._stride *= 2
        stride = self._stride
        while True:
            start = len(self._means) * stride
            rows = self.rows(start, min(self.step, start + max(stride, READ_ROWS)))
            if len(rows) < stride:
                break
            buckets = rows[: len(rows) // stride * stride].reshape(-1, stride, rows.shape[1])
            self._means = np.concatenate([self._means, np.einsum("bsc->bc", buckets) / stride])
            self._singles = np.concatenate([self._singles, buckets[:, 0]])
            self._peaks = np.concatenate([self._peaks, buckets.max(axis=1)])
        self._last_row = self.rows(max(0, self.step - 1), self.step).tobytes()
