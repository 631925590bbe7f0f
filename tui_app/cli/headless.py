"""Train runs without the playground, either in one process or as one of torchrun's ranks."""

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from engine.config.files import parse_assignments
from engine.errors import MachineError, UserError, explain, explain_or_raise, is_out_of_memory
from engine.experiment.request import discarded_on_failure
from engine.job import Job
from engine.probes.verdict import judge
from engine.runs.checkpoint import read_header
from engine.runs.choice import best_step, choose_checkpoint
from engine.runs.folder import RunFolder, StopRequestedError
from engine.runs.history import RunHistory
from engine.runs.lock import RunLock, RunLostError
from engine.text import counted, shell_quoted
from tui_app.cli.output import chart_size, print_json, print_table, score_column, to_stderr, to_stdout
from tui_app.cli.watch import InterruptedJobError, Watcher
from tui_app.leaving import (
    STOPPED,
    advising_after_fault,
    dying_on_signals,
    on_stop_signals,
    resume_command,
    resume_hint,
    set_options,
)
from tui_app.text import duration, named_figures, one_line

if TYPE_CHECKING:
    from engine.experiment.session import Session
    from engine.runtime.devices import Ranks


def result_of(run: RunFolder) -> dict[str, Any]:
    return {"run_dir": run.path, "best_step": best_step(run)} | run.status().result()


def show_result(run: RunFolder, json: bool) -> None:
    status = run.status()
    if status.status == "stopped":
        to_stderr(resume_hint(run.path))
    if json:
        if status.status == "diverged":
            _show_verdict(RunHistory(run), json)
        return print_json(result_of(run))
    history = RunHistory(run)
    if (size := chart_size()) and history.step > 1:
        from tui_app.charts.loss import loss_chart

        to_stdout(loss_chart(history, *size))
    step = status.diverged_at if status.status == "diverged" else status.step
    spent = duration(status.train_seconds)
    to_stdout(f"{run.path}: {status.status} at step {step or 0:,} after {spent} of training")
    if status.metrics:
        scores = named_figures(status.metrics)
        to_stdout(f"At step {status.step:,}: {scores}" if status.status == "diverged" else scores)
    if history.entries:
        _show_verdict(history, json)
    if status.status == "finished" and (timeline := history.timeline()):
        if choose_checkpoint(run, "auto")[0] == "best":
            best = best_step(run)
            to_stdout(
                f"Validation was best at step {best:,}, so sample, eval and export use that checkpoint."
            )
            timeline = [stage for stage in timeline if stage[0] == best] or timeline
        to_stdout("Samples: " + "  ".join(map(one_line, timeline[-1][1])))
        is_chat = read_header(run.checkpoint_file()).tokenizer["type"] == "chat"
        to_stdout(f"For more: nplm-tui {'chat' if is_chat else 'sample'} {shell_quoted(run.path)}")


def _show_verdict(history: RunHistory, json: bool) -> None:
    verdict = judge(history)
    (to_stderr if json else to_stdout)(f"{verdict.name.capitalize()}: {verdict.sentence} {verdict.advice}")


def train(find: Callable[[], RunFolder], assignments: list[str], json: bool, *, is_new: bool = False) -> None:
    """Train the run that `find` returns, and exit. A new run is removed if it cannot be started."""
    if _under_torchrun() and int(os.environ["RANK"]):
        return _train_as_follower()
    raise typer.Exit(train_one(find, assignments, partial(show_result, json=json), is_new))


def train_in_turn(runs: Sequence[RunFolder], assignments: list[str], json: bool, *, are_new: bool) -> None:
    """Train a queue of runs, and exit with the worst of their exit statuses.

    The queue continues after a run diverges, is refused or runs out of memory. A stop signal or a failing
    disk ends the whole queue.
    """
    parse_assignments(assignments)  # A malformed --set is refused once, and not for each run.
    worst = 0
    statuses = []
    results: list[dict[str, Any]] = []
    out_of_memory: list[RunFolder] = []

    def report(run: RunFolder) -> None:
        results.append(result_of(run))
        statuses.append(run.status())
        if not json:
            show_result(run, json=False)
        elif results[-1]["status"] == "stopped":
            to_stderr(resume_hint(run.path))

    for number, run in enumerate(runs, 1):
        path = run.path
        is_new = are_new and not run.has_begun()  # Another process may have started it meanwhile.
        resume_the_rest = _resume_all([*out_of_memory, *runs[number - 1 :]], assignments)
        try:
            with advising_after_fault(f"To go on: {resume_the_rest}"):
                worst = max(worst, train_one(partial(RunFolder.open, path), assignments, report, is_new))
        except Exception as error:
            if is_out_of_memory(error):
                to_stderr(f"Error: {path}: {explain(error)}")
                out_of_memory.append(run)
                continue
            message = explain_or_raise(error)
            to_stderr(f"Error: {path}: {message}")
            results.append({"run_dir": path, "error": message})
            worst = max(worst, 1)  # Exit status 2 would mean that there is no result at all.
        if worst >= STOPPED:
            if waiting := runs[number:]:
                to_stderr(f"{counted(len(waiting), 'run')} still to come. For them all: {resume_the_rest}")
            break
    if out_of_memory and worst < STOPPED:
        command = _resume_all(out_of_memory, assignments)
        raise MachineError(f"{counted(len(out_of_memory), 'run')} ran out of memory. To go on: {command}")
    trained = [result for result in results if "error" not in result]
    if not trained:
        raise UserError(f"None of them could be trained. {runs[0].path}: {results[0]['error']}")
    if json:
        print_json({"runs": results})
    elif len(trained) > 1:
        to_stdout("")
        _, scores = score_column(statuses)
        rows = [
            (one_line(str(result["run_dir"])), result["status"], f"{result['step']:,}", score)
            for result, score in zip(trained, scores, strict=True)
        ]
        print_table(("run", "status", "steps", "validation"), rows)
    raise typer.Exit(worst)


def _resume_all(runs: Sequence[RunFolder], assignments: list[str]) -> str:
    paths = " ".join(shell_quoted(run.path.as_posix()) for run in runs)
    return f"nplm-tui resume {paths}{set_options(assignments)}"


def train_one(
    find: Callable[[], RunFolder], assignments: list[str], report: Callable[[RunFolder], None], is_new: bool
) -> int:
    """Train the run that `find` opens or creates, report on it, and return the exit status."""
    values = parse_assignments(assignments)
    with Watcher() as watcher, suppress(InterruptedJobError, StopRequestedError):
        # Create and lock the run before the slow import of torch, so that `resume` and `stop` work at once.
        run = find()
        watcher.print_result = lambda: report(run)
        advice = resume_command(run.path, assignments)
        with advising_after_fault(advice):
            run_lock = RunLock(run)
        with run_lock:
            watcher.watch(_train_as_leader(run_lock, values, watcher, is_new, advice))
    status = run.status().status
    with on_stop_signals(lambda _: None):  # A second Ctrl+C must not keep the result from being printed.
        report(run)
    if status in ("finished", "diverged"):
        return int(status == "diverged")
    return STOPPED + (watcher.signal or signal.SIGTERM)  # The `stop` command counts as SIGTERM.


def require_one_process() -> None:
    if _under_torchrun():
        raise UserError("Under torchrun, give one at a time.")


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def _train_as_leader(
    run_lock: RunLock, values: dict[str, Any], watcher: Watcher, is_new: bool, advice: str
) -> Job[None]:
    """Train as rank 0, or as the only process. `advice` says how to retry if the run cannot be opened."""
    from engine.experiment.opening import open_session
    from engine.runtime.devices import ALONE

    run = run_lock.run
    with closing(_join_ranks() if _under_torchrun() else ALONE) as ranks:
        # Only an Exception discards a new run. Stopping the job raises GeneratorExit, so the run is kept.
        with advising_after_fault(advice), discarded_on_failure(run, Exception) if is_new else nullcontext():
            session = yield from open_session(run, values, ranks, run_lock)
        try:
            with closing(session):
                watcher.to_stderr(f"{run.path}: {_introduction(session)}")
                if session.status.status == "finished":
                    watcher.to_stderr("It has finished already. To train on, raise train.steps with --set.")
                for event in session.train():
                    watcher.signal = watcher.signal or ranks.signal or None
                    yield event
        except Exception as error:
            if not isinstance(error, RunLostError):
                error.add_note(f"Step {session.status.step:,} is saved. {resume_command(run.path)}")
            raise


def _introduction(session: "Session") -> str:
    status, base = session.status, session.config.get("finetune.base") or "none"
    size = f"{status.parameters:,} parameters" if status.parameters else "counting"
    if session.config.lora_rank:
        trainable = sum(weight.numel() for weight in session.trainer.optimizer.parameters.values())
        size += f", of which {trainable:,} learn,"
    start = "" if base == "none" else f", starting from {Path(base).name}"
    return f"{size} on {status.device}{start}"


def _join_ranks() -> "Ranks":
    from engine.runtime.devices import Ranks

    with dying_on_signals():  # This blocks for ever if another rank has already been stopped.
        return Ranks.join()


def _train_as_follower() -> None:
    """Train as one of the ranks above 0, which write and print nothing."""
    from engine.experiment.opening import follow

    ranks = _join_ranks()
    with on_stop_signals(lambda number: setattr(ranks, "signal", number)), closing(ranks):
        follow(ranks)
