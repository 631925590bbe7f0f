"""Start the playground, and make sure that the open run is saved however the playground ends."""

import os
import signal
import sys
from contextlib import suppress

from engine.errors import UserError
from engine.runs.folder import RUNS, RunFolder
from engine.service.thread import Engine
from engine.user_code.consent import trust
from tui_app.cli.output import to_stderr
from tui_app.leaving import STOPPED, on_stop_signals, resume_hint
from tui_app.playground.app import Playground
from tui_app.playground.experiments import resolve
from tui_app.playground.terminal import discard_dead_output, sturdy_driver, terminal_is_gone
from tui_app.playground.workspace import Workspace


def launch(
    target: str | None, assignments: list[str], ascii_only: bool = False, trust_code: bool = False
) -> int:
    """Open a preset, a TOML file, a run, or a folder of runs or lessons. Return the exit status."""
    experiment, lessons = resolve(target, assignments)
    if trust_code:  # This covers only the model that opens first. The playground asks about any other.
        trust(experiment.config.model)
    if not (os.isatty(0) and os.isatty(2)):
        raise UserError("The playground needs a terminal. To train without one: nplm-tui run PRESET")
    ascii_only = ascii_only or not sys.stderr.encoding.lower().startswith("utf")
    signals: list[int] = []
    runs_root = experiment.runs_root or RUNS
    engine = Engine(runs_root)
    workspace = Workspace(engine, runs_root, experiment)

    def should_leave() -> bool:
        if terminal_is_gone():
            signals.append(getattr(signal, "SIGHUP", signal.SIGTERM))  # Windows has no SIGHUP.
        return bool(signals)

    app = Playground(
        workspace, lessons, ascii_only=ascii_only, should_leave=should_leave, driver=sturdy_driver()
    )
    with on_stop_signals(signals.append), engine:
        app.run()
    discard_dead_output()
    # Collect the last events: a run may have just started, or its last save may have failed.
    workspace.poll()
    if workspace.banner and workspace.banner.is_error:
        to_stderr(workspace.banner.text)
    if run_dir := workspace.last_trained:
        with suppress(UserError, OSError):
            if RunFolder.open(run_dir).status().status == "stopped":
                to_stderr(resume_hint(run_dir))
    status = STOPPED + signals[0] if signals else app.return_code or 0
    if engine.is_running:
        os._exit(status)  # The engine thread is still importing, and a normal shutdown could crash.
    return status
