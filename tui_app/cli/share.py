"""The report and export commands, which write files for other people and other tools."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tui_app.cli.options import CheckpointChoice, Device, Json, Run, loaded_run, watch
from tui_app.cli.output import print_json, print_table, to_stderr, to_stdout
from tui_app.text import one_line

if TYPE_CHECKING:
    from tui_app.report.classroom import Submissions


def report(
    runs: Annotated[
        list[Path], typer.Argument(help="Run folders, the folder of a sweep, or a folder of hand-ins.")
    ],
    to: Annotated[
        Path, typer.Option(help="The HTML file, or a CSV for hand-ins. It may replace only a report.")
    ],
    title: Annotated[str | None, typer.Option(help="The heading. Default: from the runs' names.")] = None,
    checkpoint: CheckpointChoice = "auto",
    lr_seconds: Annotated[
        float, typer.Option(min=0, help="The time limit for learning-rate finders. 0 skips them.")
    ] = 15,
    json: Json = False,
) -> None:
    """Write up runs as one HTML file, with charts, figures and samples; or tabulate hand-ins.

    \b
    Example: nplm-tui report runs/mlp-1 runs/gpt-names-1 --to report.html
    """
    from tui_app.report.classroom import find_submissions
    from tui_app.report.write import write_report

    if (submissions := find_submissions(runs, to)).is_class:
        return _report_hand_ins(submissions, to, title, json)
    written = write_report(runs, to, title=title, checkpoint=checkpoint, lr_seconds=lr_seconds, watch=watch)
    if json:
        return print_json({"file": to} | asdict(written))
    for omission in written.left_out:
        to_stderr(omission)
    to_stdout(f"Wrote {to}")


def _report_hand_ins(submissions: "Submissions", to: Path, title: str | None, json: bool) -> None:
    from tui_app.report.classroom import write_class_report

    students, left_out = write_class_report(submissions, to, title), submissions.left_out
    if json:
        rows = [each.work.model_dump() | {"name": each.name} for each in students]
        return print_json({"file": to, "students": rows, "left_out": left_out})
    for omission in left_out:
        to_stderr(omission)
    cells = (
        [one_line(each.name), one_line(each.work.course), each.work.date]
        + [f"{count} of {total}" for count, total in each.work.totals.values()]
        for each in students
    )
    print_table(["name", "course", "date", *students[0].work.totals], cells)
    to_stdout(f"Wrote {to}")


def export(
    run: Run,
    to: Annotated[Path, typer.Option(help="A new or empty folder.")],
    format: Annotated[
        Literal["transformers", "onnx", "gguf"],
        typer.Option(help="onnx runs without torch, also in JavaScript; gguf in llama.cpp."),
    ] = "transformers",
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Add TensorBoard's logs.")] = False,
    json: Json = False,
) -> None:
    """Save a run's model, tokenizer and metrics for other tools.

    \b
    Example: nplm-tui export runs/mlp-1 --to exported --checkpoint best
    """

    loaded = loaded_run(run, checkpoint, device)
    from engine.export.folder import export_run

    exported = watch(export_run(loaded, to, tensorboard, format))
    if json:
        return print_json({"folder": to} | asdict(exported))
    to_stdout(f"Wrote step {exported.step:,} to {to}: {', '.join(exported.files)}")
    if format != "transformers":
        return None
    if exported.architecture:
        what = "its network, without the counts" if loaded.config.is_mixture else "it"
        to_stdout(
            f"AutoModelForCausalLM and AutoTokenizer in transformers load {what} ({exported.architecture})."
        )
    elif exported.obstacles:
        to_stdout(
            f"The weights keep our names: no model in transformers has {' or '.join(exported.obstacles)}."
        )
        to_stdout('A GPT with model.style = "gpt1", "gpt2" or "llama" exports as a transformers model.')
