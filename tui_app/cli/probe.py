"""data, lr-find and overfit: questions about a preset."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from tui_app.cli.options import Json, Preset, Set, preset_config
from tui_app.text import one_line, token_label

if TYPE_CHECKING:
    from engine.events import LrCurve, OverfitReport


def data(preset: Preset, assignments: Set = None, json: Json = False) -> None:
    """Check a preset's data, and train nothing.

    \b
    Example: nplm-tui data mlp --set data.source=words.txt
    """
    from engine.experiment.describe import describe_data
    from tui_app.cli.output import print_json, print_table
    from tui_app.cli.watch import watch

    summary, _ = watch(describe_data(preset_config(preset, assignments)))
    return print_json(asdict(summary)) if json else print_table(("", ""), summary.rows())


def lr_find(preset: Preset, assignments: Set = None, json: Json = False) -> None:
    """Try ever higher learning rates, and suggest one.

    \b
    Example: nplm-tui lr-find mlp-classic
    """
    from tui_app.cli.output import print_json
    from tui_app.cli.watch import watch

    config = preset_config(preset, assignments)
    from engine.probes.lr_finder import find_lr

    curve = watch(find_lr(config))
    return print_json(lr_fields(curve)) if json else show_lr(curve)


def lr_fields(curve: "LrCurve") -> dict[str, Any]:
    return {key: value for key, value in asdict(curve).items() if key != "done"}


def show_lr(curve: "LrCurve") -> None:
    from tui_app.cli.output import chart_size, to_stdout

    if size := chart_size():
        from tui_app.charts.probes import lr_chart

        to_stdout(lr_chart(curve, *size))
    to_stdout(curve.message)
    if curve.suggested_lr:
        to_stdout(f"To use it: --set train.lr={curve.suggested_lr:g}")


def overfit(preset: Preset, assignments: Set = None, json: Json = False) -> None:
    """Check that the model can memorise 32 examples.

    \b
    Example: nplm-tui overfit gpt-names --set probe.overfit_examples=64
    """
    from tui_app.cli.output import print_json
    from tui_app.cli.watch import watch

    config = preset_config(preset, assignments)
    from engine.probes.overfit import check_overfit

    report = watch(check_overfit(config))
    print_json(overfit_fields(report)) if json else show_overfit(report)
    raise typer.Exit(0 if report.passed else 1)


def overfit_fields(report: "OverfitReport") -> dict[str, Any]:
    fields = asdict(report) | {"message": report.message}
    return {"steps": len(fields.pop("losses"))} | fields


def show_overfit(report: "OverfitReport") -> None:
    from tui_app.cli.output import print_table, to_stdout

    rows = (
        (
            one_line(example.context[-40:]),
            token_label(example.target),
            token_label(example.predicted),
            f"{example.probability:.2f}",
            f"{example.best_possible:.2f}",
        )
        for example in report.examples
    )
    print_table(("context", "target", "predicted", "p(target)", "best possible"), rows)
    to_stdout(report.message)
