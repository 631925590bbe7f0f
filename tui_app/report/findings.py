"""What a report learns from a run's checkpoint and data. Each part may be missing; the run is only read."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from engine import stored
from engine.config.sampling import SamplingSettings
from engine.errors import explain
from engine.events import LrCurve, Sample, TaskResults, Working
from engine.finetune.results import task_results
from engine.probes.inside import embedding_map
from engine.probes.lr_finder import find_lr
from engine.runs.checkpoint import Checkpoint, read_checkpoint
from engine.runs.history import RunHistory
from engine.runs.log import read_entries
from engine.sampling.generate import generate
from engine.sampling.novelty import marker
from engine.training.objective import Job, Objective, looking
from engine.training.session import within

MOST_TOKENS_DRAWN = 100
FEWEST_LR_STEPS = 120
# The lr finder sets its own rate and length, so runs that differ only in these share one.
LR_FINDER_IGNORES = {"seed", "train.lr", "train.steps", "train.schedule", "train.warmup_steps"}


@dataclass
class Findings:
    history: RunHistory
    tests: list[dict[str, Any]]  # step and metrics, each time the test split was scored
    sampling: SamplingSettings | None = None
    samples: tuple[Sample, ...] = ()
    embeddings: tuple[tuple[str, float, float], ...] = ()
    lr_curve: LrCurve | None = None
    task: TaskResults | None = None
    left_out: list[str] = field(default_factory=list)

    @contextmanager
    def attempting(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (reason := explain(error)) is None:
                raise
            self.left_out.append(f"{what} left out. {reason}")


def examine_all(histories: Sequence[RunHistory], lr_seconds: float) -> Job[list[Findings]]:
    examined: list[Findings] = []
    with_gradients: list[Findings] = []
    for number, history in enumerate(histories):
        log = history.run.test_scores_file
        found = Findings(history, read_entries(log.read_bytes()) if log.exists() else [])
        working = Working(f"examining {history.run.path.name}", number / len(histories))
        has_data = yield from within(math.inf, _examine(found), working)
        examined.append(found)
        if has_data and history.config.model.type != "bigram" and lr_seconds:
            with_gradients.append(found)
    deadline = time.monotonic() + lr_seconds
    with_gradients.sort(key=_seconds_per_step)  # so that a slow one cannot crowd out the rest
    for found in with_gradients:
        yield from _add_lr_curve(found, examined, deadline)
    return examined


def _examine(found: Findings) -> Job[bool]:
    """Says whether the run's data is still as it was."""
    objective, config = None, found.history.config
    with found.attempting("Samples, embeddings and the lr finder are"):
        checkpoint = read_checkpoint(found.history.run.checkpoint_file())
        labelled = config.data.kind == "labelled"
        with found.attempting("The mistakes and the lr finder are" if labelled else "The lr finder is"):
            objective = yield from stored.load_objective(checkpoint)
            if labelled:
                found.task = yield from task_results(objective, checkpoint.header.status.step)
        yield from _ask_the_model(found, checkpoint, objective)
    return objective is not None


def _ask_the_model(found: Findings, checkpoint: Checkpoint, objective: Objective | None) -> Job[None]:
    speaker, config = stored.load_speaker(checkpoint), checkpoint.header.config
    typical = objective.some_tokens(20_000) if objective else speaker.prompt_tokens("")[0]
    commonest = typical.cpu().bincount(minlength=len(speaker.tokenizer)).argsort(descending=True, stable=True)
    with looking(speaker.model):
        found.embeddings = embedding_map(speaker, commonest[:MOST_TOKENS_DRAWN])
    if config.data.kind != "labelled":
        running = speaker.tokenizer.boundary is None
        found.sampling = SamplingSettings(n=1 if running else 30, seed=0)
        mark = marker(found.history.run, checkpoint.header.data_digest)
        found.samples = (yield from generate(speaker, found.sampling, mark)).samples


def _seconds_per_step(found: Findings) -> float:
    status = found.history.status
    return status.train_seconds / max(1, status.step)


def _add_lr_curve(found: Findings, everyone: list[Findings], deadline: float) -> Job[None]:
    config = found.history.config
    for other in everyone:
        if other.lr_curve and set(config.differences(other.history.config)) <= LR_FINDER_IGNORES:
            found.lr_curve = other.lr_curve
            return
    with found.attempting("The lr finder is"):
        steps = config.probe.lr_steps or FEWEST_LR_STEPS
        if time.monotonic() + steps * _seconds_per_step(found) < deadline:
            anywhere = config if config.device == "cpu" else config.with_values({"device": "auto"})
            working = Working(f"lr finder for {found.history.run.path.name}")
            found.lr_curve = yield from within(deadline - time.monotonic(), find_lr(anywhere), working)
        if found.lr_curve is None:
            found.left_out.append("The lr finder is left out. It needs more time than --lr-seconds allows.")
