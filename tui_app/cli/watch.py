"""Run a job (a generator of events). Its progress is a bar on a terminal, and plain lines elsewhere."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Self

from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from engine.events import DataNotes, Event, Notice, Progress, RunMoved, Unsaved, Working
from engine.job import GRACE_SECONDS, Job, Result
from engine.text import visible
from tui_app.cli.output import console, to_stderr
from tui_app.cli.streams import NOTES
from tui_app.leaving import STOPPED, exit_at_once, on_stop_signals
from tui_app.text import compact, duration, figure, one_line

BAR_SECONDS = 0.2  # the shortest time between redraws of the bar
MIN_LINE_SECONDS, MAX_LINE_SECONDS = 2.0, 60.0  # the range of the pause between plain progress lines


class InterruptedJobError(Exception):
    def __init__(self, signal_number: int) -> None:
        self.exit_status = STOPPED + signal_number


class Watcher:
    """Runs jobs and shows their events. While it is open, a stop signal ends the job at its next event.

    If no event comes within GRACE_SECONDS and nothing is unsaved, it calls `print_result` and exits.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self.print_result: Callable[[], None] = lambda: None
        self._countdown = threading.Timer(GRACE_SECONDS, self._exit_unless_unsaved)
        self._has_unsaved_steps = False
        self._last_line = ""
        self._stack = ExitStack()
        self._bar: Bar | None = None
        self._progress_at = self._shown_at = self._started = time.monotonic()

    def __enter__(self) -> Self:
        self._stack.enter_context(on_stop_signals(self._signalled))
        if (errors := console("stderr")).is_terminal and not errors.is_dumb_terminal:
            text = TextColumn("{task.description}", markup=False)
            bar = Bar(
                BarColumn(16),
                text,
                console=errors,
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar = self._stack.enter_context(bar)
            self._bar.add_task("starting", total=1)
            self._bar.refresh()
        return self

    def __exit__(self, *exception: object) -> None:
        self._countdown.cancel()
        if self._countdown.is_alive():
            self._countdown.join()  # Its thread may already be printing the result.
        self._stack.close()

    def watch(self, job: Job[Result]) -> Result:
        with closing(job):
            while self.signal is None:
                try:
                    self._show(next(job))
                except StopIteration as end:
                    result: Result = end.value
                    return result
        raise InterruptedJobError(self.signal)

    def to_stderr(self, message: str) -> None:
        if self._bar:
            self._bar.console.print(visible(message))
        else:
            to_stderr(message)

    def _signalled(self, number: int) -> None:
        if self.signal is None:
            self.signal = number
            self._countdown.start()

    def _exit_unless_unsaved(self) -> None:
        if self._has_unsaved_steps:
            self.to_stderr("Saving, as soon as this step is done.")
        elif self.signal:
            try:
                if self._bar:
                    self._bar.stop()
                self.print_result()
            finally:
                exit_at_once(self.signal)

    def _show(self, event: Event) -> None:
        now = time.monotonic()
        if isinstance(event, Notice):
            self.to_stderr(event.text)
        if isinstance(event, DataNotes):
            for note in NOTES.add(event.notes):
                self.to_stderr(f"Note: {note}")
        if isinstance(event, Unsaved):
            self._has_unsaved_steps = event.has_steps
        if isinstance(event, RunMoved):
            self.to_stderr(f"{event.moved_from} was moved. Training goes on in {event.run_dir}")
        if isinstance(event, Progress):
            self._progress_at = now
        # Lines come further apart as a run goes on, so that a night's log stays readable.
        pause = min(MAX_LINE_SECONDS, max(MIN_LINE_SECONDS, (now - self._started) / 4))
        if now - self._shown_at < (BAR_SECONDS if self._bar else pause):
            return
        if isinstance(event, Progress):
            fraction, text = event.step / event.total_steps, _describe(event)
        elif isinstance(event, Working) and now - self._progress_at > 1:
            fraction, text = event.fraction or 0, one_line(event.activity)
            text += f"  {fraction:.0%}" if fraction else ""
        else:
            return
        self._shown_at = now
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=fraction, description=text, refresh=True)
        elif text != self._last_line:
            to_stderr(text)
        self._last_line = text


def _describe(progress: Progress) -> str:
    name = "val" if progress.headline == "loss" else f"val {progress.headline}"
    return (
        f"step {progress.step:,}/{progress.total_steps:,}  loss {figure(progress.loss)}  "
        f"{name} {figure(progress.val_score)}  {compact(progress.steps_per_second)}/s  "
        f"{duration(progress.seconds_left)} left"
    )
