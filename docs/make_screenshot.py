"""Trains the first lesson in the playground, and saves the screen as docs/screenshot.svg."""

import asyncio
import contextlib
import tempfile
from pathlib import Path

from engine.runs.folder import RUNS
from engine.service.thread import Engine
from tui_app.playground.app import Playground
from tui_app.playground.experiments import resolve
from tui_app.playground.workspace import Workspace

PICTURE = Path(__file__).resolve().with_name("screenshot.svg")
SIZE = (140, 40)
SHARE_TRAINED = 0.85  # past the drop in the rate, and still running


async def photograph() -> str:
    experiment, lessons = resolve(None, [])
    with Engine(RUNS) as engine:
        workspace = Workspace(engine, RUNS, experiment)
        app = Playground(workspace, lessons)
        async with app.run_test(size=SIZE):
            app.simulate_key("space")
            while workspace.step < SHARE_TRAINED * experiment.config.total_steps:
                if workspace.banner and workspace.banner.is_error:
                    raise SystemExit(workspace.banner.text)
                await asyncio.sleep(0.1)
            app.redraw()
            picture = app.export_screenshot(simplify=True)
    # Some viewers would otherwise fold runs of spaces, and shift the text.
    return picture.replace("<svg ", '<svg xml:space="preserve" ', 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        PICTURE.write_text(asyncio.run(photograph()), encoding="utf-8")
