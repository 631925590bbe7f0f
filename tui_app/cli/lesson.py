"""`run`, given a lesson: its experiment, and then its claims."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import typer

from engine.config import Config
from engine.config.exercises import hand_out
from engine.config.own import OwnSettings
from engine.course.judging import judge_lesson
from engine.course.lessons import Lesson
from engine.course.results import Evidence, Result, Tick
from engine.errors import WrongAnswerError
from engine.runs.folder import RUNS, RunFolder, reserve_folder
from engine.sweeps.scaling import fit_power_law, points_of
from tui_app.cli import probe, sweep
from tui_app.cli.headless import train_one
from tui_app.cli.options import preset_config
from tui_app.cli.output import chart_size, print_json, to_stderr, to_stdout
from tui_app.cli.summary import result_of, show_result
from tui_app.cli.watch import watch
from tui_app.leaving import STOPPED
from tui_app.text import one_line

RIGHT_ANSWER = "Your code agrees with the real thing."
# The evidence, the experiment's own --json result, how to print it, and whether it went well.
Ended = tuple[Evidence, dict[str, Any], Callable[[], None], bool]


def run_lesson(lesson: Lesson, out: Path | None, assignments: list[str] | None, json: bool) -> None:
    """Exits with 1 if a claim fails. With no claims, it exits as its experiment would."""
    config = preset_config(str(lesson.path), assignments, [values for _, values in lesson.variants] or [{}])
    if (
        lesson.exercise
        and isinstance(config.model, OwnSettings)
        and hand_out(lesson.exercise, config.model.file)
    ):
        to_stderr(f"Wrote {config.model.file}. Fill in its blank, and repeat this with --trust-code.")
    try:
        evidence, fields, show, went_well = _experiment(lesson, config, out, json)
        result = watch(judge_lesson(lesson, evidence))
        claims = [*[Tick(RIGHT_ANSWER, True, "")] * bool(result.code), *(result.claims or ())]
    except WrongAnswerError as error:
        fields, show, went_well, result = {}, lambda: None, False, Result((), None, (), ())
        claims = [Tick(RIGHT_ANSWER, False, str(error))]
    if json:
        goal = {"goal": asdict(result.goal)} if result.goal else {}
        print_json(fields | {"claims": list(map(asdict, claims))} | goal)
    else:
        show()
        if result.changes and claims:
            to_stdout(
                f"The claims are about the lesson's own settings, and this had {', '.join(result.changes)}."
            )
        print_ticks(claims)
        if result.goal:
            print_ticks([result.goal], ("met", "not met"), "Goal: ")
    raise typer.Exit(not (all(claim.holds for claim in claims) if claims else went_well))


def print_ticks(ticks: Iterable[Tick], words: tuple[str, str] = ("holds", "FAILS"), before: str = "") -> None:
    for tick in ticks:
        word = words[not tick.holds]
        to_stdout(f"{word}  {before}{one_line(tick.text)}")
        for line in tick.figures.splitlines():
            to_stdout(f"{' ' * len(word)}  {line}")


def _experiment(lesson: Lesson, config: Config, out: Path | None, json: bool) -> Ended:
    if lesson.kind == "comparison":
        return _comparison(lesson, config, out or RUNS)
    if lesson.kind == "lr":
        curve = probe.found_lr(config)
        return Evidence(config, curve), probe.lr_fields(curve), partial(probe.show_lr, curve), True
    if lesson.kind == "overfit":
        report = probe.checked_overfit(config)
        show = partial(probe.show_overfit, report)
        return Evidence(config, report), probe.overfit_fields(report), show, bool(report.passed)
    ended: list[RunFolder] = []

    def keep(run: RunFolder) -> None:
        ended.append(run)
        if run.status().status == "stopped":
            show_result(run, json)

    status = train_one(
        lambda: RunFolder.create(config, out or reserve_folder(lesson.name)), {}, keep, is_new=True
    )
    if status >= STOPPED:
        raise typer.Exit(status)
    return (
        Evidence(config, ended[0].path),
        result_of(ended[0]),
        partial(show_result, ended[0], False),
        not status,
    )


def _comparison(lesson: Lesson, config: Config, out: Path) -> Ended:
    report = sweep.swept(config, lesson.name, lesson.variants, lesson.seeds, out)

    def show() -> None:
        sweep.show_sweep(report)
        if lesson.view == "scaling" and (law := fit_power_law(points := points_of(report.rows))):
            from tui_app.charts.probes import scaling_chart

            to_stdout(scaling_chart(points, *size) if (size := chart_size()) else f"Fitted: {law}")

    return Evidence(config, report), sweep.sweep_fields(report), show, True
