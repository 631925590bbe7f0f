"""Gather what a report shows from a run's checkpoint and data. A part that fails is left out, with a note."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from engine.errors import explain_or_raise
from engine.events import DataNotes, LabelResults, LrCurve, Notice, Sample, Working
from engine.experiment.loaded import LoadedRun
from engine.job import Job, within
from engine.probes.inside import embedding_map
from engine.probes.lr_finder import find_lr
from engine.runs.choice import Choice, choose_checkpoint
from engine.runs.folder import Which
from engine.runs.history import RunHistory
from engine.runs.log import entries_in
from engine.sampling.settings import SamplingSettings
from engine.tasks.base import task_class
from engine.user_code.consent import UntrustedCodeError

MOST_TOKENS_DRAWN = 100
FEWEST_LR_STEPS = 120
# The lr finder sets its own learning rate, so runs that differ only in these settings share one curve.
LR_FINDER_IGNORES = {"seed", "train.lr", "train.schedule", "train.warmup_steps"}


@dataclass
class Findings:
    history: RunHistory
    tests: list[dict[str, Any]]  # step and metrics, each time the test split was scored
    which: Which  # the checkpoint that the report examines
    why_earlier: Notice | None  # why that checkpoint was chosen over the latest, if it was
    step: int | None = None  # that checkpoint's step, if it could be read
    has_data: bool = False  # whether the run's data is still there, unchanged
    notes: list[str] = field(default_factory=list)  # about the data
    sampling: SamplingSettings | None = None
    samples: tuple[Sample, ...] = ()
    is_running_text: bool = False  # whether a sample is continuous text, and not one entry such as a name
    embeddings: tuple[tuple[str, float, float], ...] = ()  # each token, with its x and y in two dimensions
    lr_curve: LrCurve | None = None
    task: LabelResults | None = None  # the scores and mistakes of a model fine-tuned on labels
    left_out: list[str] = field(default_factory=list)  # a note on each part that could not be made

    @contextmanager
    def attempting(self, what: str) -> Iterator[None]:
        """If the block fails, note that `what` is left out. `what` ends in its verb: "The lr finder is"."""
        try:
            yield
        except UntrustedCodeError:
            raise
        except Exception as error:
            self.left_out.append(f"{what} left out. {explain_or_raise(error)}")


def examine_all(histories: Sequence[RunHistory], choice: Choice, lr_seconds: float) -> Job[list[Findings]]:
    examined: list[Findings] = []
    with_gradients: list[Findings] = []
    for number, history in enumerate(histories):
        tests = entries_in(history.run.test_scores_file)
        found = Findings(history, tests, *choose_checkpoint(history.run, choice))
        if found.why_earlier:
            yield Notice(
                f"{history.run.path}: {found.why_earlier.text} For the last step: --checkpoint latest"
            )
        working = Working(f"examining {history.run.path.name}", number / len(histories))
        yield from _keeping_notes(found, _examine(found), working)
        examined.append(found)
        if found.has_data and history.config.model.learns_by_gradient and lr_seconds:
            with_gradients.append(found)
    deadline = time.monotonic() + lr_seconds
    with_gradients.sort(key=_seconds_per_step)  # Start with the fastest, so that most fit in the time.
    for found in with_gradients:
        yield from _add_lr_curve(found, examined, deadline)
    return examined


def _keeping_notes(found: Findings, job: Job[None], shown: Working) -> Job[None]:
    """Run a job and record its notes about the data. Replace each of its other events with `shown`."""
    with closing(job):
        for event in job:
            if isinstance(event, DataNotes):
                found.notes += event.notes
            yield event if isinstance(event, DataNotes) else shown


def _examine(found: Findings) -> Job[None]:
    with found.attempting("Samples, embeddings and the lr finder are"):
        loaded = LoadedRun(found.history.run, found.which)
        found.step = loaded.step
        found.sampling = task_class(loaded.config).report_sampling(loaded.tokenizer)
        typical = None
        with found.attempting("The lr finder is" if found.sampling else "The mistakes and the lr finder are"):
            task = yield from loaded.task()
            typical = task.example_tokens(20_000)
            found.has_data = True
            found.task = yield from task.results(loaded.step)
        found.embeddings = embedding_map(loaded.sampler, typical, MOST_TOKENS_DRAWN)
        if found.sampling:
            found.is_running_text = loaded.tokenizer.boundary is None
            found.samples = (yield from loaded.sample(found.sampling)).samples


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
            job = find_lr(config.on_any_device())
            working = Working(f"lr finder for {found.history.run.path.name}")
            found.lr_curve = yield from within(deadline - time.monotonic(), job, working)
        if found.lr_curve is None:
            found.left_out.append("The lr finder is left out. It needs more time than --lr-seconds allows.")
