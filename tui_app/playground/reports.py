"""Writing a report in a child process: it needs torch, which the interface never imports."""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

from tui_app.playground.files import unused_path
from tui_app.playground.workspace import Workspace


async def write_report(workspace: Workspace, run_dirs: Sequence[Path]) -> None:
    to = unused_path(f"{run_dirs[0].name}-report", ".html")
    workspace.notify(f"Writing {to}…")
    command = ["-P", "-m", "tui_app", "report", *(str(path.absolute()) for path in run_dirs), f"--to={to}"]
    silent = asyncio.subprocess.DEVNULL
    child = await asyncio.create_subprocess_exec(
        sys.executable, *command, stdin=silent, stdout=silent, stderr=asyncio.subprocess.PIPE
    )
    try:
        _, complaint = await child.communicate()
    finally:
        if child.returncode is None:  # the playground is closing
            child.kill()
            await child.wait()
    if child.returncode:
        last_line = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        workspace.notify(f"No report was written. {last_line}", is_error=True)
    else:
        workspace.notify(f"Wrote {to}.")
