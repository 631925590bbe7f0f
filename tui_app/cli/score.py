"""score and eval: how surprised a model is by new text, or by a whole split."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from engine.errors import UserError
from engine.text import counted, shortened
from tui_app.cli.options import CheckpointChoice, Device, Json, Run, Set, loaded_run
from tui_app.text import as_meant, figure, named_figures, one_line


def score(
    run: Run,
    texts: Annotated[list[str] | None, typer.Argument(help="Items, or running texts.")] = None,
    file: Annotated[
        Path | None, typer.Option(help="Items, pairs or one whole text, read as the run's data was.")
    ] = None,
    prompt: Annotated[str, typer.Option(help="For a model of pairs: what the texts answer.")] = "",
    assignments: Set = None,
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Measure a model's surprise at new text, in nats per token. Lower is more typical.

    \b
    Example: nplm-tui score runs/mlp-1 emma xqzt
    """
    from engine.config import DataSettings
    from engine.config.files import parse_assignments
    from engine.pretrained import is_hub_model
    from tui_app.cli.output import print_json, print_table, to_stdout
    from tui_app.cli.watch import watch

    if bool(texts) == bool(file):
        raise UserError("Give either texts or --file, as in: nplm-tui score RUN emma")
    if (values := parse_assignments(assignments or [])) and not file:
        raise UserError("--set would have no effect: it only says how to read --file.")
    if is_hub_model(run.as_posix()):
        from engine.experiment.loaded import published_sampler

        sampler, data = watch(published_sampler(run.as_posix(), device)), DataSettings(kind="text")
    else:
        loaded = loaded_run(run, checkpoint, device)
        sampler, data = loaded.sampler, loaded.config.data
    from engine.experiment.scoring import score_texts, texts_in

    if prompt and data.kind == "pairs":  # the file is then a list of answers
        answers = None if data.answer_column is None else [data.answer_column]
        data = data.model_copy(update={"kind": "lines", "text_columns": answers})
    given = watch(texts_in(file, data, values)) if file else texts or []
    scores = watch(score_texts(sampler, given, as_meant(prompt)))
    if json:
        return print_json(vars(scores) | {"rows": list(map(vars, scores.rows))})
    rows = (
        (
            figure(row.loss, 4) + (f" (flattered: {row.unknown:,} unknown)" if row.unknown else ""),
            f"{row.tokens:,}",
            one_line(shortened(row.text, 70)),
        )
        for row in scores.rows
    )
    print_table(("loss", "tokens", "text"), rows)
    if len(scores.rows) > 1:
        to_stdout(
            f"In all: {figure(scores.loss, 4)} over {counted(sum(r.tokens for r in scores.rows), 'token')}"
        )


def evaluate(
    run: Run,
    split: Annotated[Literal["train", "val", "test"], typer.Option(help="Scoring test is recorded.")] = "val",
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a whole split.

    \b
    Example: nplm-tui eval runs/mlp-1 --split test
    """
    from tui_app.cli.output import print_json, to_stderr, to_stdout
    from tui_app.cli.watch import watch

    loaded = loaded_run(run, checkpoint, device)
    scored = watch(loaded.score(split))
    if split == "test" and scored.test_scores > 1:
        to_stderr(
            f"Test has now been scored {scored.test_scores} times. Choose settings on validation instead."
        )
    if json:
        return print_json(
            {"split": split, "step": scored.step, "test_scores": scored.test_scores} | scored.metrics
        )
    to_stdout(f"{split} at step {scored.step:,}: {named_figures(scored.metrics)}")
