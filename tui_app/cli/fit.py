"""The fit command, which chooses and trains a model for a file."""

import signal
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import UserError
from engine.text import shell_quoted
from tui_app.cli.options import Json, Out, Set
from tui_app.cli.output import print_json, print_table, to_stderr, to_stdout
from tui_app.leaving import STOPPED, advising_after_fault, on_stop_signals, resume_command, resume_hint
from tui_app.text import one_line

if TYPE_CHECKING:
    from engine.events import Interpretation
    from engine.job import Job
    from engine.runs.folder import RunFolder
    from engine.runs.lock import RunLock


def fit(
    file: Annotated[str, typer.Argument(help="A list, a text, a table, a folder or a pattern.")],
    minutes: Annotated[float, typer.Option(help="The time limit.")] = 1.0,
    out: Out = None,
    assignments: Set = None,
    json: Json = False,
) -> None:
    """Work out what a file holds, train several models on it, and keep the best.

    \b
    Example: nplm-tui fit towns.txt --out runs/towns
    """
    started = time.monotonic()
    from engine.config.files import parse_assignments
    from engine.fit.record import open_fit

    def choose(options: list["Interpretation"]) -> "Interpretation":
        nonlocal started
        chosen = _ask_how_to_read(file, options, may_ask=not json)
        started = time.monotonic()  # The wait for an answer does not count against the time limit.
        return chosen

    run = open_fit(parse_assignments([*(assignments or []), f"data.source={file}"]), minutes, out, choose)
    run_fit(run, json, started)


def _ask_how_to_read(file: str, options: list["Interpretation"], may_ask: bool) -> "Interpretation":
    from engine.config.fields import show

    if not (may_ask and sys.stdin and sys.stdin.isatty()):
        lines = [f"{file} can be read in several ways. Add one of these, or the like for other columns:"]
        for option in options:
            words = (shell_quoted(f"{key}={show(value)}") for key, value in option.values.items())
            lines += [f"  {option.about}", "    " + " ".join(f"--set {word}" for word in words)]
        raise UserError("\n".join(lines))
    to_stderr(f"What should the model learn from {file}?")
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    for number, option in numbered.items():
        to_stderr(f"  {number}  {option.about}")
    while (answer := typer.prompt("Number", "1", err=True).strip()) not in numbered:
        to_stderr(f"Type a number from 1 to {len(options)}.")
    return numbered[answer]


def run_fit(run: "RunFolder", json: bool, started: float | None = None) -> None:
    """Start or resume the fit in this run's folder."""
    from engine.runs.folder import StopRequestedError
    from engine.runs.lock import RunLock
    from tui_app.cli.watch import InterruptedJobError, Watcher

    with Watcher() as watcher, suppress(InterruptedJobError, StopRequestedError):
        watcher.print_result = lambda: _show_result(run, json)
        with advising_after_fault(resume_command(run.path)), RunLock(run) as run_lock:
            watcher.watch(_narrated(run_lock, started))
    with on_stop_signals(lambda _: None):
        _show_result(run, json)
    raise typer.Exit(0 if run.fit_file.exists() else STOPPED + (watcher.signal or signal.SIGTERM))


def _narrated(run_lock: "RunLock", started: float | None) -> "Job[None]":
    """Run the fit, and add a line of output as each candidate model finishes training."""
    from engine.events import FitReport, Notice
    from engine.fit.record import FitRecord
    from tui_app.fitting import candidate_line

    record = FitRecord.read(run_lock.run)
    yield Notice(f"Reading {Path(record.given['data.source']).name} as {record.about}.")
    from engine.fit.race import fit

    announced = 0
    with closing(fit(run_lock, started)) as job:
        for event in job:
            if isinstance(event, FitReport):
                ended = [each for each in event.candidates if each.status != "training"]
                yield from (Notice(candidate_line(each)) for each in ended[announced:])
                announced = len(ended)
            yield event


def _show_result(run: "RunFolder", json: bool) -> None:
    from engine.fit.record import FitRecord
    from engine.runs.history import RunHistory
    from tui_app.cli.headless import result_of
    from tui_app.fitting import next_commands, shortcoming, standings

    report = FitRecord.read(run).report(run)
    if not report.done:
        to_stderr(resume_hint(run.path))
        if run.has_begun():
            to_stderr("Until then, the folder holds the best model so far.")
    if json:
        candidates = [asdict(each) | {"winner": each == report.best} for each in report.candidates]
        status = {} if report.done else {"status": "stopped"}
        fields = {"kind": run.config().data.kind, "candidates": candidates}
        return print_json(result_of(run) | status | fields)
    if not report.done:
        return None
    history = RunHistory(run)
    to_stdout("")
    print_table(*standings(report, history.status))
    if warning := shortcoming(history.status):
        to_stdout(warning)
    if timeline := history.timeline():
        to_stdout("\nSamples: " + "  ".join(map(one_line, timeline[-1][1])))
    to_stdout(f"\nThe winner is {run.path}. Next:")
    for purpose, command in next_commands(run):  # A table would wrap long commands.
        to_stdout(f"  {purpose}:\n    {command}")
