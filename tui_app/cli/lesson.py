"""Run a lesson's experiment for the run command, then check the lesson's claims about the result."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typer

from engine.config import Config
from engine.config.exercises import hand_out
from engine.config.own import OwnSettings
from engine.course.judging import judge_lesson, run_experiment
from engine.course.lessons import Lesson
from engine.course.results import ClaimResult, Evidence, Outcome
from engine.errors import WrongAnswerError
from engine.events import LrCurve, OverfitReport, SweepReport
from engine.runs.folder import RUNS, RunFolder, reserve_folder
from engine.sweeps.compare import fit_power_law, points_of
from engine.sweeps.identity import filled_in_settings
from tui_app.cli import probe, sweep
from tui_app.cli.headless import result_of, show_result, train_one
from tui_app.cli.options import preset_config, watch
from tui_app.cli.output import chart_size, print_json, to_stderr, to_stdout
from tui_app.leaving import STOPPED, advising_after_fault
from tui_app.text import one_line

RIGHT_ANSWER = "Your code matches the reference implementation."


def run_lesson(lesson: Lesson, out: Path | None, assignments: list[str] | None, json: bool) -> None:
    """Run a lesson, and exit with 1 if a claim fails. With no claims, exit with 1 if the experiment fails."""
    config = preset_config(str(lesson.path), assignments, [values for _, values in lesson.variants] or [{}])
    model = config.model
    if lesson.exercise and isinstance(model, OwnSettings) and hand_out(lesson.exercise, model.file):
        to_stderr(f"Wrote {model.file}. Fill in its blank, and repeat this with --trust-code.")
    try:
        outcome = _experiment(lesson, config, out, json)
    except WrongAnswerError as error:
        wrong = ClaimResult(RIGHT_ANSWER, False, str(error))
        if json:
            print_json({"claims": [asdict(wrong)]})
        else:
            print_claims([wrong])
        raise typer.Exit(1) from None
    result = watch(judge_lesson(lesson, Evidence(config, outcome)))
    claims = [ClaimResult(RIGHT_ANSWER, True, "")] if result.code else []
    claims += result.claims or ()
    if json:
        goal = {"goal": asdict(result.goal)} if result.goal else {}
        print_json(_json_fields(outcome) | {"claims": list(map(asdict, claims))} | goal)
    else:
        _show(outcome, lesson)
        if result.changes and claims:
            changes = ", ".join(result.changes)
            to_stdout(f"The claims are about the lesson's own settings, but this run had {changes}.")
        print_claims(claims)
        if result.goal:
            print_claims([result.goal], ("met", "not met"), "Goal: ")
    passed = all(claim.holds for claim in claims) if claims else _went_well(outcome)
    raise typer.Exit(0 if passed else 1)


def print_claims(
    claims: Iterable[ClaimResult], words: tuple[str, str] = ("holds", "FAILS"), before: str = ""
) -> None:
    for claim in claims:
        word = words[0] if claim.holds else words[1]
        to_stdout(f"{word}  {before}{one_line(claim.text)}")
        for line in claim.figures.splitlines():
            to_stdout(f"{' ' * len(word)}  {line}")


def _experiment(lesson: Lesson, config: Config, out: Path | None, json: bool) -> Outcome:
    if lesson.kind == "run":
        # `resume` would finish the run, but would not judge the claims.
        with advising_after_fault("Repeat the command to finish the lesson."):
            if out and _is_stopped_run_of(config, run := RunFolder(out)):
                return _train(lambda: run, json, is_new=not run.has_begun())
            return _train(lambda: RunFolder.create(config, out or reserve_folder(lesson.name)), json)
    with sweep.saying_how_to_continue() if lesson.kind == "comparison" else nullcontext():
        return watch(run_experiment(lesson, config, out or RUNS))


def _is_stopped_run_of(config: Config, run: RunFolder) -> bool:
    if not run.exists() or run.status().status != "stopped":
        return False
    actual = run.config()
    differing = config.differences(actual).keys()
    return actual.changes == config.changes and differing <= filled_in_settings(config)


def _train(find: Callable[[], RunFolder], json: bool, is_new: bool = True) -> Path:
    """Train as the run command does, so that the lesson can be stopped and resumed."""
    ended: list[RunFolder] = []

    def note_ended(run: RunFolder) -> None:
        ended.append(run)
        if run.status().status == "stopped":
            show_result(run, json)

    if (status := train_one(find, [], note_ended, is_new)) >= STOPPED:
        raise typer.Exit(status)
    return ended[0].path


def _json_fields(outcome: Outcome) -> dict[str, Any]:
    """Return the JSON fields that the experiment's own command would print."""
    match outcome:
        case SweepReport():
            return sweep.sweep_fields(outcome)
        case LrCurve():
            return probe.lr_fields(outcome)
        case OverfitReport():
            return probe.overfit_fields(outcome)
    return result_of(RunFolder(outcome))


def _show(outcome: Outcome, lesson: Lesson) -> None:
    match outcome:
        case SweepReport():
            sweep.show_sweep(outcome)
            points = points_of(outcome.rows)
            if lesson.view == "scaling" and (law := fit_power_law(points)):
                from tui_app.charts.probes import scaling_chart

                to_stdout(scaling_chart(points, *size) if (size := chart_size()) else f"Fitted: {law}")
        case LrCurve():
            probe.show_lr(outcome)
        case OverfitReport():
            probe.show_overfit(outcome)
        case Path():
            show_result(RunFolder(outcome), json=False)


def _went_well(outcome: Outcome) -> bool:
    if isinstance(outcome, Path):
        return RunFolder(outcome).status().status != "diverged"
    return bool(outcome.passed) if isinstance(outcome, OverfitReport) else True
