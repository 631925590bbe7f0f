"""The sweep command, which trains several variants of a preset and compares them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from engine.errors import UserError
from tui_app.cli.options import Json, Preset, Set, preset_config, watch
from tui_app.cli.output import print_json, print_table, to_stderr, to_stdout
from tui_app.leaving import advising_after_fault
from tui_app.text import figure

if TYPE_CHECKING:
    from engine.config import Config
    from engine.events import SweepReport
    from engine.sweeps.plan import Variants


def sweep(
    preset: Preset,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B,C", help="Values to try. Repeat for a grid.")
    ] = None,
    seeds: Annotated[
        int, typer.Option(min=1, help="How many seeds to train each variant with. It works without --vary.")
    ] = 1,
    out: Annotated[Path, typer.Option(help="The folder to keep the sweep in.")] = Path("runs"),
    assignments: Set = None,
    json: Json = False,
) -> None:
    """Train a grid of settings and compare them. The same command continues an interrupted sweep.

    \b
    Example: nplm-tui sweep mlp --vary model.block_size=1,3,5 --seeds 2
    """
    from engine.config.files import load_config, parse_assignments
    from engine.sweeps.plan import AS_IT_IS, grid, is_compatible

    variants = AS_IT_IS if seeds > 1 and not vary else grid(vary or [])
    common = load_config(preset, assignments or [])
    # A variant with invalid settings gets a row that says why. If all are invalid, the sweep is refused.
    compatible = [settings for _, settings in variants if is_compatible(common, settings)]
    config = preset_config(preset, assignments, compatible or [settings for _, settings in variants])
    variants = _keeping_set_values(variants, config, parse_assignments(assignments or []))
    from engine.sweeps import run

    with saying_how_to_continue():
        report = watch(run.sweep(config, Path(preset).stem, variants, seeds, out))
    return print_json(sweep_fields(report)) if json else show_sweep(report)


def _keeping_set_values(variants: "Variants", config: "Config", asked: dict[str, Any]) -> "Variants":
    """Keep the --set values that varying model.type would reset, and let the model files it names run."""
    from engine.config.families import AMBIGUOUS
    from engine.user_code.consent import trust

    if "model.type" not in variants[0][1]:
        return variants
    kept = {key: value for key, value in asked.items() if key.removeprefix("model.") in AMBIGUOUS}
    for _, settings in variants:
        with suppress(UserError):  # The variant's row will explain the error.
            trust(config.with_values(settings).model)
    return tuple((label, kept | settings) for label, settings in variants)


@contextmanager
def saying_how_to_continue() -> Iterator[None]:
    from tui_app.cli.watch import InterruptedJobError

    try:
        with advising_after_fault("The same command continues the sweep."):
            yield
    except InterruptedJobError:
        to_stderr("Saved. The same command continues the sweep.")
        raise


def sweep_fields(report: "SweepReport") -> dict[str, Any]:
    return {"sweep_dir": report.sweep_dir, "rows": [asdict(row) for row in report.rows]}


def show_sweep(report: "SweepReport") -> None:
    rows = report.rows

    def with_spread(mean: float | None, spread: float | None) -> str:
        return figure(mean) + ("" if spread is None else f" ± {spread:.3f}")

    metrics = " or ".join(dict.fromkeys(row.headline for row in rows if row.headline_mean is not None))
    columns = {
        "settings": [row.label for row in rows],
        "parameters": [f"{row.parameters:,}" if row.parameters else "–" for row in rows],
        "train": [figure(row.train_headline_mean) for row in rows],
    }
    heading = "validation" if metrics in ("loss", "") else f"validation {metrics}"
    columns[heading] = [with_spread(row.headline_mean, row.headline_std) for row in rows]
    if any(row.val_accuracy_mean is not None and row.headline != "accuracy" for row in rows):
        columns["accuracy"] = [figure(row.val_accuracy_mean) for row in rows]
    if any(row.ranked_by == "val_bits_per_char" for row in rows):
        columns["bits/char"] = [
            with_spread(row.val_bits_per_char_mean, row.val_bits_per_char_std) for row in rows
        ]
    columns[""] = [row.comparison for row in rows]
    print_table(list(columns), zip(*columns.values(), strict=True))
    to_stdout(f"The runs are in {report.sweep_dir}")
