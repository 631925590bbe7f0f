"""Write a report on some run folders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.job import Job, finish
from engine.runs.choice import Choice
from engine.runs.folder import RunFolder, find_runs
from engine.runs.history import RunHistory
from engine.text import by_number
from tui_app.report.page import REPORT_KIND, render, require_replaceable, write_page


@dataclass(frozen=True)
class Written:
    run_dirs: tuple[Path, ...]
    steps: tuple[int | None, ...]  # the step of the checkpoint that was examined in each run
    left_out: tuple[str, ...]  # what could not be made, and why


def write_report(
    run_dirs: Sequence[Path],
    to: Path,
    *,
    title: str | None = None,
    checkpoint: Choice = "auto",
    lr_seconds: float = 15,
    watch: Callable[[Job[Any]], Any] = finish,
) -> Written:
    """Write a report on runs, or on folders of runs. `watch` runs the slow job and returns its result."""
    require_replaceable(to, REPORT_KIND)
    runs = {run.path.resolve(): run for path in run_dirs for run in _runs_in(path)}
    # Use absolute paths, so that the report can recognise them inside error messages and shorten them.
    histories = [RunHistory(RunFolder(path)) for path in runs]

    from tui_app.report.findings import examine_all  # Bad input is refused before this imports torch.

    findings = watch(examine_all(histories, checkpoint, lr_seconds))
    html = render(findings, list(dict.fromkeys(path.resolve() for path in run_dirs)), title)
    write_page(to, REPORT_KIND, html)
    left_out = tuple(
        f"{runs[each.history.run.path].path}: {note}" for each in findings for note in each.left_out
    )
    return Written(tuple(run.path for run in runs.values()), tuple(each.step for each in findings), left_out)


def _runs_in(path: Path) -> list[RunFolder]:
    inside = [] if RunFolder(path).exists() else find_runs(path)
    return sorted(inside, key=lambda run: by_number(run.path)) or [RunFolder.open(path)]
