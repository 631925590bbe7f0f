"""Writing pages in a child process: they need torch or matplotlib, which the interface never imports."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tui_app.playground.files import unused_path
from tui_app.playground.workspace import Workspace


async def write_report(workspace: Workspace, run_dirs: Sequence[Path]) -> None:
    to = unused_path(f"{run_dirs[0].name}-report", ".html")
    workspace.notify(f"Writing {to}…")
    await _write(workspace, "report", *(str(path.absolute()) for path in run_dirs), f"--to={to}")


async def write_hand_in(workspace: Workspace, course: Path, name: str) -> None:
    workspace.notify("Writing your hand-in…")
    await _write(workspace, "hand-in", str(course), f"--name={name}", is_worth_waiting_for=True)


async def _write(
    workspace: Workspace, command: str, *arguments: str, is_worth_waiting_for: bool = False
) -> None:
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "tui_app", command, *arguments, "--json"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        result, complaint = await asyncio.to_thread(child.communicate)
    finally:
        if not is_worth_waiting_for:  # if the playground is closing, which it does once the child has ended
            child.kill()
    if child.returncode:
        last_line = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        workspace.notify(f"No {command} was written. {last_line}", is_error=True)
    else:
        workspace.notify(f"Wrote {json.loads(result)['file']}. It opens in a browser.", stays=True)
