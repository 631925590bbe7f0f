"""The commands that query a trained model: score, eval, predict, results and neighbours."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from engine.errors import UserError
from engine.text import counted, shortened
from tui_app.cli.options import CheckpointChoice, Device, Json, Run, Set, loaded_run, watch
from tui_app.cli.output import print_json, print_table, to_stderr, to_stdout
from tui_app.text import figure, named_figures, one_line, token_label, unescaped

if TYPE_CHECKING:
    from engine.events import Prediction

SPLIT_HELP = "The run records each time that its test split is scored."


def score(
    run: Run,
    texts: Annotated[list[str] | None, typer.Argument(help="Items, or running texts.")] = None,
    file: Annotated[
        Path | None, typer.Option(help="A file of items, pairs or text, read like the run's data.")
    ] = None,
    prompt: Annotated[
        str, typer.Option(help="The prompt that the texts answer, if the model takes one.")
    ] = "",
    assignments: Set = None,
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Measure a model's loss on new text, in nats per token. Lower means more typical.

    \b
    Example: nplm-tui score runs/mlp-1 emma xqzt
    """
    from engine.config import DataSettings
    from engine.config.files import parse_assignments
    from engine.pretrained import is_hub_model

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
    from engine.data.evaluation_files import for_answers_only
    from engine.tasks.scoring import score_texts, texts_in

    if prompt:
        data = for_answers_only(data)
    given = watch(texts_in(file, data, values)) if file else texts or []
    scores = watch(score_texts(sampler, given, unescaped(prompt)))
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
        tokens = sum(row.tokens for row in scores.rows)
        to_stdout(f"In all: {figure(scores.loss, 4)} over {counted(tokens, 'token')}")


def evaluate(
    run: Run,
    split: Annotated[Literal["train", "val", "test"], typer.Option(help=SPLIT_HELP)] = "val",
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a whole split.

    \b
    Example: nplm-tui eval runs/mlp-1 --split test
    """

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


def predict(
    run: Run,
    texts: Annotated[
        list[str] | None,
        typer.Argument(help="Texts to label; or the two texts of a pair; or a context, then its choices."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="One text per line, or a table with the training table's columns.")
    ] = None,
    assignments: Set = None,
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Label or score texts with a fine-tuned model.

    \b
    Example: nplm-tui predict runs/finetune-names-1 marianna
    """
    from engine.config.files import parse_assignments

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
    if file:
        rows = ((str(answer.line), *_answer_cells(answer), answer.text) for answer in answers)
        return print_table(("line", *headings, "text"), rows)
    print_table((*headings, "text"), ((*_answer_cells(answer), answer.text) for answer in answers))


def _answer_cells(answer: "Prediction") -> tuple[str, ...]:
    if answer.probabilities is None:
        return (f"{answer.score:.4g}",)
    return str(answer.label), f"{max(answer.probabilities.values()):.3f}"


def results(
    run: Run, checkpoint: CheckpointChoice = "auto", device: Device = "auto", json: Json = False
) -> None:
    """Show a fine-tuned model's validation scores, confusion matrix and worst mistakes.

    \b
    Example: nplm-tui results runs/finetune-names-1
    """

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

    loaded = loaded_run(run, checkpoint, device)
    from engine.probes.inside import nearest_words

    found = nearest_words(loaded.sampler, word, n).neighbours
    if json:
        listed = [{"word": label, "similarity": similarity} for label, similarity in found]
        return print_json({"word": word, "step": loaded.step, "neighbours": listed})
    print_table(
        ("word", "cosine"), ((token_label(label), f"{similarity:.3f}") for label, similarity in found)
    )
