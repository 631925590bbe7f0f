"""report and export: results leave the terminal."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tui_app.cli.options import CheckpointChoice, Json, Run, chosen_checkpoint


def report(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, or the folder of a sweep.")],
    to: Annotated[Path, typer.Option(help="The HTML file. Only an earlier report is ever replaced.")],
    title: Annotated[str | None, typer.Option(help="The heading. Default: from the runs' names.")] = None,
    checkpoint: CheckpointChoice = "auto",
    lr_seconds: Annotated[
        float, typer.Option(min=0, help="The most time to spend on lr finders. 0 leaves them out.")
    ] = 15,
    json: Json = False,
) -> None:
    """Write up runs as one HTML file, with charts, figures and samples.

    \b
    Example: nplm-tui report runs/mlp-1 runs/gpt-names-1 --to report.html
    """
    from tui_app.cli.output import say, say_json, tell
    from tui_app.cli.watch import watch
    from tui_app.report import write_report

    written = write_report(runs, to, title=title, checkpoint=checkpoint, lr_seconds=lr_seconds, watch=watch)
    if json:
        return say_json({"file": to} | asdict(written))
    for omission in written.left_out:
        tell(omission)
    say(f"Wrote {to}")


def export(
    run: Run,
    to: Annotated[Path, typer.Option(help="A new or empty folder.")],
    checkpoint: CheckpointChoice = "auto",
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also write its event files.")] = False,
    json: Json = False,
) -> None:
    """Save a run's model, tokenizer and metrics for other tools.

    \b
    Example: nplm-tui export runs/mlp-1 --to exported --checkpoint best
    """
    from engine.runs.folder import RunFolder
    from tui_app.cli.output import say, say_json
    from tui_app.cli.watch import watch

    folder = RunFolder.open(run)
    from engine.export.folder import export_run

    exported = watch(export_run(folder, to, chosen_checkpoint(folder, checkpoint), tensorboard))
    if json:
        return say_json({"folder": to} | asdict(exported))
    say(f"Wrote step {exported.step:,} to {to}: {', '.join(exported.files)}")
    if exported.architecture:
        say(f"AutoModelForCausalLM and AutoTokenizer in transformers load it ({exported.architecture}).")
    else:
        say(f"The weights keep our names: no model in transformers has {' or '.join(exported.obstacles)}.")
        say('A GPT with model.style = "gpt1" or "gpt2" exports in its form.')
