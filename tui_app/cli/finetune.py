"""predict, results and neighbours: asking a fine-tuned model, or a word model."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import UserError
from tui_app.cli.options import CheckpointChoice, Device, Json, Run, Set, loaded_run
from tui_app.text import named_figures, token_label

if TYPE_CHECKING:
    from engine.events import Prediction


def predict(
    run: Run,
    texts: Annotated[
        list[str] | None,
        typer.Argument(help="Texts to label; or the two texts of a pair; or a context, then its choices."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="A text a line, or a table with the training table's columns.")
    ] = None,
    assignments: Set = None,
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Ask a fine-tuned model.

    \b
    Example: nplm-tui predict runs/finetune-names-1 marianna
    """
    from engine.config.files import parse_assignments
    from tui_app.cli.output import print_json, print_table
    from tui_app.cli.watch import watch

    if bool(texts) == bool(file):
        raise UserError("Give either texts or --file, as in: nplm-tui predict RUN marianna")
    if (values := parse_assignments(assignments or [])) and not file:
        raise UserError("--set would have no effect: it only says how to read --file.")
    loaded = loaded_run(run, checkpoint, device)
    predictor = loaded.predictor
    job = predictor.predict_file(file, values) if file else predictor.predict(predictor.typed(texts or []))
    answers = watch(job).predictions
    if json:
        listed = [{k: v for k, v in asdict(answer).items() if v is not None} for answer in answers]
        return print_json(listed[0] | {"step": loaded.step, "predictions": listed})
    headings = ("label", "probability") if answers[0].score is None else ("score",)
    rows = ((*[f"{a.line}"] * bool(file), *_answer_cells(a), a.text) for a in answers)
    print_table((*["line"] * bool(file), *headings, "text"), rows)


def _answer_cells(answer: "Prediction") -> tuple[str, ...]:
    if answer.probabilities is None:
        return (f"{answer.score:.4g}",)
    return str(answer.label), f"{max(answer.probabilities.values()):.3f}"


def results(
    run: Run, checkpoint: CheckpointChoice = "auto", device: Device = "auto", json: Json = False
) -> None:
    """A fine-tuned model's scores, confusion matrix and worst mistakes, on validation.

    \b
    Example: nplm-tui results runs/finetune-names-1
    """
    from tui_app.cli.output import print_json, print_table, to_stdout
    from tui_app.cli.watch import watch

    loaded = loaded_run(run, checkpoint, device)
    found = watch(loaded.results())
    if json:
        values = asdict(found)
        return print_json(values.pop("metrics") | values)
    to_stdout(f"val at step {found.step:,}: {named_figures(found.metrics)}")
    if found.confusion:
        to_stdout("")
        rows = zip(found.classes, found.confusion, strict=True)
        print_table(
            ("true \\ predicted", *found.classes), ((name, *map("{:,}".format, row)) for name, row in rows)
        )
    if found.mistakes:
        to_stdout("")
        headings = ("true", "predicted", "probability" if found.classes else "off by", "text")
        print_table(headings, ((m.truth, m.predicted, f"{m.confidence:.3f}", m.text) for m in found.mistakes))


def neighbours(
    run: Run,
    word: Annotated[str, typer.Argument(help="A word, or any other single token.")],
    n: Annotated[int, typer.Option("-n", min=1, help="How many.")] = 10,
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """List the tokens whose embeddings are nearest to a word's.

    \b
    Example: nplm-tui neighbours runs/bengio-words-1 function
    """
    from tui_app.cli.output import print_json, print_table

    loaded = loaded_run(run, checkpoint, device)
    from engine.probes.inside import nearest_words

    found = nearest_words(loaded.sampler, word, n).neighbours
    if json:
        listed = [{"word": label, "similarity": similarity} for label, similarity in found]
        return print_json({"word": word, "step": loaded.step, "neighbours": listed})
    print_table(
        ("word", "cosine"), ((token_label(label), f"{similarity:.3f}") for label, similarity in found)
    )
