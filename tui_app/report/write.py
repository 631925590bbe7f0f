"""From run folders to a report on disk."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.errors import UserError
from engine.runs.atomic import write_text
from engine.runs.folder import RunFolder, find_runs
from engine.runs.history import RunHistory

if TYPE_CHECKING:
    from engine.training.objective import Job

SIGNATURE = b'<meta name="generator" content="nplm-tui report">'


@dataclass(frozen=True)
class Written:
    run_dirs: tuple[Path, ...]
    left_out: tuple[str, ...]  # what could not be made, and why


def write_report(
    run_dirs: Sequence[Path],
    to: Path,
    *,
    title: str | None = None,
    lr_seconds: float = 15,
    watch: "Callable[[Job[Any]], Any] | None" = None,
) -> Written:
    """A folder of runs stands for the runs in it. `watch` runs the slow part, and returns its result."""
    _require_replaceable(to)
    runs = {run.path.resolve(): run for path in run_dirs for run in _runs_in(path)}
    histories = [RunHistory(run) for run in runs.values()]

    # Only now, so that bad input is refused without waiting for torch and matplotlib.
    from engine.training.session import finish
    from tui_app.report.findings import examine_all
    from tui_app.report.page import render

    findings = (watch or finish)(examine_all(histories, lr_seconds))
    assert findings
    names = [path.resolve().name for path in run_dirs]
    html = render(
        findings, title or (" and ".join(names) if len(names) < 3 else f"{len(runs)} runs compared")
    )
    _require_replaceable(to)
    to.parent.mkdir(parents=True, exist_ok=True)
    write_text(to, html)
    left_out = tuple(f"{each.history.run.path}: {note}" for each in findings for note in each.left_out)
    return Written(tuple(run.path for run in runs.values()), left_out)


def _runs_in(path: Path) -> list[RunFolder]:
    def by_number(run: RunFolder) -> list[str]:
        return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", str(run.path))]

    inside = [] if RunFolder(path).exists() else find_runs(path)
    return sorted(inside, key=by_number) or [RunFolder.open(path)]


def _require_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if SIGNATURE in file.read(200):
                return
    if path.exists():
        raise UserError(f"{path} exists and is not an earlier report. Give --to another file name.")
