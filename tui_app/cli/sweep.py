"""sweep: several variants of a preset, trained and compared."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tui_app.cli.options import Json, Preset, Set, preset_config

if TYPE_CHECKING:
    from engine.config import Config
    from engine.sweeps.plan import Variants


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

    variants = grid(vary)
    config = preset_config(preset, assignments, [settings for _, settings in variants])
    run_sweep(config, Path(preset).stem, variants, seeds, out, json)


def run_sweep(config: "Config", name: str, variants: "Variants", seeds: int, out: Path, json: bool) -> None:
    """Trains the variants in a folder under `out`, and prints how they compare."""
    from engine.sweeps.run import sweep
    from tui_app.cli.output import say, say_json, say_table, tell
    from tui_app.cli.watch import InterruptedJobError, watch
    from tui_app.text import figure

    try:
        report = watch(sweep(config, name, variants, seeds, out))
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
