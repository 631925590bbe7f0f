"""Train one candidate of a fit, with a deadline and early stopping, and tune the n-gram candidate."""

import math
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch

from engine.config.train import MixtureSettings
from engine.data.dataset import Dataset
from engine.data.loading import Data
from engine.errors import UserError
from engine.events import Candidate, Progress, Working
from engine.experiment.opening import open_session
from engine.experiment.session import Session
from engine.job import Job, within
from engine.models.mixture import MixtureNGram
from engine.runs.continuing import fork
from engine.runs.folder import RunFolder
from engine.runs.log import entries_in
from engine.tasks.batches import Windows

RISE = 0.02  # A validation loss this far above the best is more than noise, and triggers early stopping.
EARLIEST_STOP = 0.4  # Before this share of the run, the learning rate is high and the loss is noisy.
GRACE = 0.03  # A run is shortened only if it would overrun its time by more than this share.
ProgressCallback = Callable[[Candidate], Job[None]]
DISCOUNTS = [step / 20 for step in range(6, 21)]  # The n-gram model's smoothing is chosen from these.
HIGHEST_ORDER, MOST_TARGETS = 16, 30_000  # An order is scored on at most MOST_TARGETS validation tokens.
LEAST_GAIN = 0.003  # A higher order has larger tables, so it must lower the loss by this share.


def train_candidate(
    fit: RunFolder, candidate: Candidate, data: Data, deadline: float, show: ProgressCallback
) -> Job[Candidate]:
    """Train a candidate, taking its last step by `deadline`. `show` is called with its progress."""
    run = RunFolder(fit.path / candidate.folder)
    with closing((yield from open_session(run, data=data))) as session:
        yield from _train(session, deadline, lambda: show(_updated(candidate, session)))
    if session.status.status == "diverged":
        raise UserError("It diverged.")
    if (step := _early_stopping_step(run)) is None:
        return _updated(replace(candidate, status="finished"), session)

    # Fork a run that ends at the best step, so that its config.toml reproduces the kept weights.
    candidate = replace(candidate, status="stopped early", folder=f"{candidate.folder}-best")
    shutil.rmtree(fit.path / candidate.folder, ignore_errors=True)  # A stopped fit may have left it.
    best = fork(run, "best", fit.path / candidate.folder, values={"train.steps": step})
    with closing((yield from open_session(best))) as session:
        yield from within(math.inf, session.train(), Working("scoring its best step"))
    return _updated(candidate, session)


def _train(session: Session, deadline: float, show: Callable[[], Job[None]]) -> Job[None]:
    while session.status.status not in ("finished", "diverged"):
        started, first = time.monotonic(), session.step
        val_score = steps = None
        with closing(session.train()) as training:
            for event in training:
                yield from show()
                if not isinstance(event, Progress):
                    continue
                is_new_score = event.val_score != val_score
                val_score = event.val_score
                may_stop = is_new_score and event.step > EARLIEST_STOP * event.total_steps
                if may_stop and _early_stopping_step(session.run, patience=2):
                    return
                if steps := _steps_in_time(event, first, started, deadline):
                    break
        if steps:  # Changing the length lets the learning rate still decay fully.
            session.adjust({"train.steps": steps})


def _steps_in_time(progress: Progress, first: int, started: float, deadline: float) -> int | None:
    """Return a lower step count that meets the deadline at the current speed, or None if none is needed."""
    now, allowed = time.monotonic(), max(0.0, deadline - started)
    if now - started < max(0.2 * allowed, 0.5):
        return None
    pace = (now - started) / (progress.step - first)
    if now + pace * (progress.total_steps - progress.step) < deadline + max(GRACE * allowed, 0.3):
        return None
    steps = progress.step + max(1, int((deadline - now) / pace))
    return steps if steps < progress.total_steps else None


def _early_stopping_step(run: RunFolder, patience: int = 1) -> int | None:
    """Return the best step if the last `patience` validation losses are all clearly above the lowest one."""
    scores = [(entry["metrics"]["val_loss"], entry["step"]) for entry in entries_in(run.log_file)]
    loss, step = min(scores[1:], default=scores[0])  # The untrained model of step 0 is never kept.
    return step if all(later > loss + RISE for later, _ in scores[-patience:]) else None


def _updated(candidate: Candidate, session: Session) -> Candidate:
    metrics = session.status.metrics
    if candidate.status == "training":  # The score from step 0 is not worth showing.
        metrics = session.latest_scores if session.step > (session.config.train.eval_every or 0) else {}
    return replace(
        candidate,
        steps=session.step,
        parameters=session.status.parameters,
        seconds=round(session.train_seconds, 3),
        val_loss=metrics.get("val_loss"),
        val_bits_per_char=metrics.get("val_bits_per_char"),
        val_accuracy=None if session.task.tokenizer.categories else metrics.get("val_accuracy"),
    )


@dataclass(frozen=True, order=True)
class NgramScore:
    nats: float  # the validation loss
    order: int
    discount: float


def best_ngram(dataset: Dataset) -> Job[NgramScore]:
    """Start at an order that suits the size of the data, and move up or down while the loss falls."""
    first = max(2, round(1.5 * math.log(dataset.targets("train"), max(8, len(dataset.tokenizer))) + 0.5))
    best = yield from _at_order(dataset, min(first, HIGHEST_ORDER))
    for direction in (1, -1):
        start = best
        while 1 <= (order := best.order + direction) <= HIGHEST_ORDER:
            other = yield from _at_order(dataset, order)
            if other.nats > best.nats * (1 - LEAST_GAIN * (direction > 0)):
                break
            best = other
        if best is not start:
            break
    return best


def _at_order(dataset: Dataset, order: int) -> Job[NgramScore]:
    yield Working(f"counting at order {order}")
    model = MixtureNGram(MixtureSettings(order=order), len(dataset.tokenizer))
    train, val = (
        Windows(dataset.streams[split], dataset.tokenizer, model.context, "cpu") for split in ("train", "val")
    )
    for ngrams in train.in_order():
        model.count(ngrams[:, :-1], ngrams[:, -1])
    wanted = min(val.size, MOST_TARGETS)
    batch = val.batch(np.arange(wanted) * val.size // wanted)
    with torch.no_grad():
        evidence = model.evidence(batch.inputs, batch.targets[:, 0])
        return min(
            NgramScore(float(model.nats_given(evidence, each).mean()), order, each) for each in DISCOUNTS
        )
