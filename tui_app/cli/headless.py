"""Training a run in the foreground, alone or as one of torchrun's ranks."""

import os
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any

import typer

from engine.config.files import parse_assignments
from engine.events import Event
from engine.runs.folder import RunFolder
from tui_app.cli.summary import show_result
from tui_app.cli.watch import InterruptedJobError, Watcher
from tui_app.leaving import on_stop_signals


def train(find: Callable[[], RunFolder], assignments: list[str], json: bool, is_new: bool = False) -> None:
    if _under_torchrun() and int(os.environ["RANK"]):
        return _follow()
    values = parse_assignments(assignments)
    with Watcher() as watcher, suppress(InterruptedJobError):
        run = find()  # before torch is imported, so that there is a run to resume from the first moment
        try:
            watcher.watch(_lead(run, values, watcher))
        except InterruptedJobError:
            raise
        except Exception:
            if is_new:
                run.discard_if_unstarted()
            raise
    status = run.status().status
    show_result(run, json)
    raise typer.Exit(128 + (watcher.signal or 0) if status == "stopped" else int(status == "diverged"))


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def _lead(run: RunFolder, values: dict[str, Any], watcher: Watcher) -> Generator[Event, None, None]:
    from engine.training.opening import open_session
    from engine.training.ranks import ALONE, Ranks

    ranks = Ranks.join() if _under_torchrun() else ALONE
    with closing(ranks), closing((yield from open_session(run, values, ranks))) as session:
        status = session.state().status
        watcher.tell(f"{run.path}: {status.parameters:,} parameters on {status.device}")
        if status.status == "finished":
            watcher.tell("It has finished already. To train further, raise train.steps with --set.")
        for event in session.train():
            watcher.signal = watcher.signal or ranks.signal or None
            yield event


def _follow() -> None:
    signals: list[int] = []
    with on_stop_signals(signals.append):
        from engine.training.opening import follow
        from engine.training.ranks import Ranks

        ranks = Ranks.join()
        ranks.signal = max(signals, default=0)
        with closing(ranks), on_stop_signals(lambda number: setattr(ranks, "signal", number)):
            follow(ranks)
