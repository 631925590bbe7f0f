"""The diagnostic commands: data, lr-find and overfit check a preset, and trace looks inside a run."""

import math
import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from engine.errors import UserError
from tui_app.cli.options import CheckpointChoice, Json, Preset, Run, Set, loaded_run, preset_config, watch
from tui_app.cli.output import chart_size, print_json, print_table, to_stdout
from tui_app.text import one_line, part_name, token_label, unescaped

if TYPE_CHECKING:
    from engine.events import LrCurve, OverfitReport
    from engine.pictures import Ablation, Part, Stage, TokenProbabilities, Traced

NUMBERS_SHOWN, NEXT_TOKENS_SHOWN = 8, 10


def data(preset: Preset, assignments: Set = None, json: Json = False) -> None:
    """Check a preset's data, and train nothing.

    \b
    Example: nplm-tui data mlp --set data.source=words.txt
    """
    from engine.experiment.describe import describe_data

    summary, _ = watch(describe_data(preset_config(preset, assignments)))
    return print_json(asdict(summary)) if json else print_table(("", ""), summary.rows())


def lr_find(preset: Preset, assignments: Set = None, json: Json = False) -> None:
    """Try ever higher learning rates, and suggest one.

    \b
    Example: nplm-tui lr-find mlp-classic
    """

    config = preset_config(preset, assignments)
    from engine.probes.lr_finder import find_lr

    curve = watch(find_lr(config))
    return print_json(lr_fields(curve)) if json else show_lr(curve)


def lr_fields(curve: "LrCurve") -> dict[str, Any]:
    return {key: value for key, value in asdict(curve).items() if key != "done"}


def show_lr(curve: "LrCurve") -> None:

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

    config = preset_config(preset, assignments)
    from engine.probes.overfit import check_overfit

    report = watch(check_overfit(config))
    if json:
        print_json(overfit_fields(report))
    else:
        show_overfit(report)
    raise typer.Exit(0 if report.passed else 1)


def overfit_fields(report: "OverfitReport") -> dict[str, Any]:
    fields = asdict(report) | {"message": report.message}
    return {"steps": len(fields.pop("losses"))} | fields


def show_overfit(report: "OverfitReport") -> None:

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


def trace(
    run: Run,
    text: Annotated[str, typer.Argument(help="The text whose next token is predicted.")],
    following: Annotated[
        str, typer.Option("--next", help="The true next token, for its loss; \\n ends an item.")
    ] = "",
    off: Annotated[
        list[str] | None,
        typer.Option(
            metavar="BLOCK[.HEAD]", help="Ablate a GPT's block or head, counted from 0. Repeat for more."
        ),
    ] = None,
    checkpoint: CheckpointChoice = "auto",
    json: Json = False,
) -> None:
    """Follow one prediction through the model, showing each stage's values and source code.

    \b
    Example: nplm-tui trace runs/gpt-names-1 emm --next a --off 0.1
    """

    text, following = unescaped(text), unescaped(following)
    ablated = tuple(map(_parse_block_and_head, off or []))
    loaded = loaded_run(run, checkpoint)
    from engine.probes import trace as tracing
    from engine.probes.ablation import score_ablated

    target_tokens = tracing.tokens_added(loaded, text, following)
    traced = watch(tracing.trace(loaded, text + following, target_tokens, ablated))
    scored = watch(score_ablated(watch(loaded.task()), ablated)) if ablated else None
    if not json:
        return _print_trace(traced, scored)
    result: dict[str, Any] = {"step": traced.step, "stages": [_as_json(stage) for stage in traced.stages]}
    result |= {"next": _distribution(traced.next), "target": traced.target, "loss": traced.loss}
    result["after_blocks"] = [_distribution(guess.next) for guess in traced.after_blocks]
    if scored:
        result |= {"val_loss": scored.loss, "unaltered_val_loss": scored.unaltered_loss}
    print_json(result)


def _parse_block_and_head(text: str) -> "Part":
    if not (match := re.fullmatch(r"(\d{1,6})(?:\.(\d{1,6}))?", text)):
        raise UserError(f"--off {text}: give a block, such as 1, or a block and a head, such as 1.0.")
    return int(match[1]), int(match[2]) if match[2] else None


def _distribution(tokens: "TokenProbabilities") -> list[dict[str, Any]]:
    return [{"token": token, "probability": probability} for token, probability in tokens]


def _as_json(stage: "Stage") -> dict[str, Any]:
    maps = [
        {"rows": each.rows, "columns": each.columns, "values": each.values.tolist()} for each in stage.maps
    ]
    source = stage.source and asdict(stage.source)
    return {"name": stage.name, "shape": stage.shape, "about": stage.about, "source": source, "maps": maps}


def _print_trace(traced: "Traced", scored: "Ablation | None") -> None:

    for stage in traced.stages:
        to_stdout(f"{one_line(stage.name)}  {stage.shape}\n    {one_line(stage.about)}")
        if source := stage.source:
            to_stdout(
                f"    {source.file}:{source.line}  {source.lines[source.line - source.first_line].strip()}"
            )
        for line in _value_lines(stage):
            to_stdout(f"    {line}")
    to_stdout("")
    for block, guess in enumerate(traced.after_blocks):
        to_stdout(f"after block {block}: " + "  ".join(f"{token_label(t)} {p:.0%}" for t, p in guess.next))
    columns = {
        "next": [token_label(token) for token, _ in traced.next],
        "probability": [f"{probability:.1%}" for _, probability in traced.next],
    }
    if traced.unaltered:
        columns["with all on"] = [f"{probability:.1%}" for _, probability in traced.unaltered]
    print_table(list(columns), list(zip(*columns.values(), strict=True))[:NEXT_TOKENS_SHOWN])
    if traced.target is not None:
        to_stdout(f"The true next token is {token_label(traced.target)}, so the loss is {traced.loss:.4f}.")
    if scored:
        without = " and ".join(map(part_name, scored.off))
        to_stdout(
            f"Without {without}, validation goes from {scored.unaltered_loss:.4f} to {scored.loss:.4f}."
        )


def _value_lines(stage: "Stage") -> list[str]:
    """Format a few values of one forward-pass stage, at the last position, where the prediction is made."""
    lines = []
    for each in stage.maps:
        values = each.values[0 if len(stage.shape) == 1 else -1].tolist()
        pairs = [pair for pair in zip(each.columns, values, strict=True) if not math.isnan(pair[1])]
        is_named = not all(name.isdecimal() for name in each.columns)
        if is_named and len(stage.shape) == 1 and stage.name != "tokens":
            pairs.sort(key=lambda pair: -pair[1])
        some = pairs[-2 * NUMBERS_SHOWN :] if stage.name == "tokens" else pairs[:NUMBERS_SHOWN]
        digits = "{:.0f}" if stage.name == "tokens" else "{:.3g}"
        words = [f"{each.title}:"] if each.title else []
        cells = [(f"{token_label(name)}=" if is_named else "") + digits.format(value) for name, value in some]
        if len(some) < len(pairs):
            cells.append("…")
        lines.append(" ".join([*words, "  ".join(cells)]))
    return lines
