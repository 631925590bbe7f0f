"""What the playground says and asks differently for each kind of data. There is one class for each kind."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from rich.text import Text

from engine.events import Explained, Predicted, Prompts
from engine.service.commands import Explain, ListPrompts, Predict
from engine.text import ARROW
from tui_app.charts.canvas import MUTED
from tui_app.playground.requests import Requests
from tui_app.playground.views.tables import probability_lines
from tui_app.playground.widgets.lines import Lines, wrap
from tui_app.text import figure


class DataKind:
    """The defaults suit a model that continues the text that it is given."""

    description: str  # This is shown in the menu that asks what is in a file.
    example_headings = ("context", "target")
    prompt_hint = "type how it starts, or just press enter"
    added_layers = ""  # This ends the diagram's heading, if the task adds layers to the model.
    samples_are_passages = False  # A passage takes many lines, on screen and in a file. A name takes one.
    reset_for_other_kinds: ClassVar[Mapping[str, Any]] = {}  # settings to apply on leaving this kind

    def unpadded(self, context: str) -> str:
        """Return an example's context as a sequence model sees it, which is without left padding."""
        return context

    def ask_about(self, prompt: str, answer_start: str, requests: Requests, step: int) -> None:
        """Ask the engine what the model makes of the text in the Sample pane's fields."""
        requests.keep_fresh(Explain(prompt), step)

    def prediction_lines(self, prompt: str, requests: Requests, width: int, height: int) -> Lines:
        """Draw the engine's reply to `ask_about`."""
        explained = requests.latest(Explained)
        if explained is None or not explained.next_tokens:
            return wrap("The likeliest next tokens appear here.", width, MUTED)
        return probability_lines("next", explained.next_tokens[: height - 1], width)


class Items(DataKind):
    description = "one item a line, or a column of a table: names, words, titles"

    def unpadded(self, context: str) -> str:
        return re.sub(r"^…?(\. ?)+", r"\1", context)  # Of the leading boundary tokens ("."), one stays.


class RunningText(DataKind):
    description = "running text: prose, plays, code"
    samples_are_passages = True


class Pairs(DataKind):
    description = "two columns, conversations, or a file for each category"
    example_headings = ("prompt", "answer")
    prompt_hint = "type what to answer, or just press enter"

    def ask_about(self, prompt: str, answer_start: str, requests: Requests, step: int) -> None:
        requests.keep_fresh(ListPrompts())
        if is_whole_prompt(prompt, requests.latest(Prompts)):
            requests.keep_fresh(Explain(prompt + ARROW + answer_start), step)
        else:
            requests.forget(Explain)


class Labelled(DataKind):
    description = "a table of texts and their labels, to fine-tune on"
    example_headings = ("text", "label")
    added_layers = ", and a new head for the labels"
    reset_for_other_kinds: ClassVar = {"finetune": None}

    def ask_about(self, prompt: str, answer_start: str, requests: Requests, step: int) -> None:
        super().ask_about(prompt, answer_start, requests, step)
        if prompt.strip():
            requests.keep_fresh(Predict((prompt,)), step)

    def prediction_lines(self, prompt: str, requests: Requests, width: int, height: int) -> Lines:
        predicted = requests.latest(Predicted)
        if predicted is None or not prompt.strip():
            hint = "Working…" if requests.running(Predict) else "Type a text, and its label appears here."
            failure = requests.failure(Predict)
            return wrap(failure.message if failure else hint, width, MUTED)
        answer = predicted.predictions[0]
        if answer.probabilities is None:
            return [Text(f"score {figure(answer.score, 2)}", "bold")]
        return probability_lines("answer", sorted(answer.probabilities.items(), key=lambda p: -p[1]), width)


DATA_KINDS = {"lines": Items(), "text": RunningText(), "pairs": Pairs(), "labelled": Labelled()}


def is_whole_prompt(typed: str, known: Prompts | None) -> bool:
    """Say whether the model can answer this text. If its prompts are categories, only a full name will do."""
    typed = typed.strip().casefold()
    return bool(known and typed and (not known.are_all or typed in map(str.casefold, known.names)))
