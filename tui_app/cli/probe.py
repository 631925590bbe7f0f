"""data, lr-find, overfit and sweep: questions about a preset."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tui_app.cli.options import Json, Preset, Set, preset_config


def data(preset: Preset, assignments: Set = None, json: Json = False) -> None:
    """Check a preset's data, and train nothing.

    \b
    Example: nplm-tui data mlp --set data.source=words.txt
    """
    from engine.data.describe import describe_data
    from tui_app.cli.output import say_json, say_table
    from tui_app.cli.watch import watch

    summary = watch(describe_data(preset_config(preset, assignments)))
    return say_json(asdict(summary)) if json else say_table(("", ""), summary.rows())


def lr_find(preset: Preset, assignments: Set = None, json: Json = False) -> None:
    """Try ever higher learning rates, and suggest one.

    \b
    Example: nplm-tui lr-find mlp-classic
    """
    from tui_app.cli.output import chart_size, say, say_json
    from tui_app.cli.watch import watch

    config = preset_config(preset, assignments)
    from engine.probes.lr_finder import find_lr

    curve = watch(find_lr(config))
    if json:
        return say_json({key: value for key, value in asdict(curve).items() if key != "done"})
    if size := chart_size():
        from tui_app.charts import lr_chart

        say(lr_chart(curve, *size))
    say(curve.message)
    if curve.suggested_lr:
        say(f"To use it: --set train.lr={curve.suggested_lr:g}")


def overfit(preset: Preset, assignments: Set = None, json: Json = False) -> None:
    """Check that the model can memorise 32 examples.

    \b
    Example: nplm-tui overfit gpt-names --set probe.overfit_examples=64
    """
    from tui_app.cli.output import say, say_json, say_table
    from tui_app.cli.watch import watch
    from tui_app.text import one_line, token_label

    config = preset_config(preset, assignments)
    from engine.probes.overfit import check_overfit

    report = watch(check_overfit(config))
    if json:
        result = asdict(report)
        say_json({"steps": len(result.pop("losses"))} | result)
    else:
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
        say_table(("context", "target", "predicted", "p(target)", "best possible"), rows)
        say(report.message)
    raise typer.Exit(0 if report.passed else 1)


def sweep(
    preset: Preset,
    vary: Annotated[list[str], typer.Option(metavar="KEY=A,B,C", help="Values to try. Repeat for a grid.")],
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each combination.")] = 1,
    out: Annotated[Path, typer.Option(help="The folder to keep the sweep in.")] = Path("runs"),
    assignments: Set = None,
    json: Json = False,
) -> None:
    """Train a grid of settings and compare them. The same command continues an interrupted sweep.

    \b
    Example: nplm-tui sweep mlp --vary model.block_size=1,3,5 --seeds 2
    """
    from engine.sweeps import grid
    from tui_app.cli.output import say, say_json, say_table, tell
    from tui_app.cli.watch import InterruptedJobError, watch
    from tui_app.text import figure

    variants = grid(vary)
    config = preset_config(preset, assignments, [settings for _, settings in variants])
    from engine.sweeps.run import sweep

    try:
        report = watch(sweep(config, Path(preset).stem, variants, seeds, out))
    except InterruptedJobError:
        tell("Saved. The same command continues the sweep.")
        raise
    if json:
        return say_json({"sweep_dir": report.sweep_dir, "rows": [asdict(row) for row in report.rows]})
    accuracy = any(row.val_accuracy_mean is not None for row in report.rows)
    rows = (
        (
            row.label,
            f"{row.parameters:,}",
            figure(row.train_loss_mean),
            figure(row.val_loss_mean) + ("" if row.val_loss_std is None else f" ± {row.val_loss_std:.3f}"),
            *[figure(row.val_accuracy_mean)] * accuracy,
            row.comparison,
        )
        for row in report.rows
    )
    say_table(("settings", "parameters", "train", "validation", *["accuracy"] * accuracy, ""), rows)
    say(f"The runs are in {report.sweep_dir}")
