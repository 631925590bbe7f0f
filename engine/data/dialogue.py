"""A conversation as a list of turns. A prompt with its answer is the shortest conversation."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from engine.errors import UserError
from engine.text import ARROW, counted

JOINT = "\0"  # This separates the turns when a dialogue is joined into one text. No data contains it.
EXAMPLE_PROMPTS = 6
MOST_SKIPPED = 0.1  # the largest share of the rows that may be skipped


class Turn(NamedTuple):
    role: str  # system, user, assistant or tool
    text: str
    reasoning: str = ""
    is_masked: bool = False  # an answer that the model reads, but is not trained to write
    tool_fields: Mapping[str, Any] = MappingProxyType({})  # such as tool_calls, as chat templates take them

    @property
    def is_target(self) -> bool:
        return self.role == "assistant" and not self.is_masked

    @property
    def text_with_reasoning(self) -> str:
        """The text with its reasoning in front, for a chat template that has no field for reasoning."""
        return f"<think>\n{self.reasoning}\n</think>\n\n{self.text}" if self.reasoning else self.text


class Dialogue(NamedTuple):
    turns: tuple[Turn, ...]
    tools: Sequence[Mapping[str, Any]] = ()  # the schemas of the functions that the assistant may call
    place: str = "The pair"  # its file and line, for messages
    is_chat: bool = False  # Whether the file holds it as a list of messages, and not as two columns.

    @staticmethod
    def pair(prompt: str, answer: str, place: str = "The pair") -> "Dialogue":
        return Pair((Turn("user", prompt), Turn("assistant", answer)), (), place)

    @property
    def prompt(self) -> str:
        """The user's first message."""
        return next((turn.text for turn in self.turns if turn.role == "user"), self.turns[0].text)

    @property
    def answer(self) -> str:
        return self.turns[-1].text

    @property
    def system(self) -> str:
        return self.turns[0].text if self.turns[0].role == "system" else ""

    @property
    def asked(self) -> str:
        """Everything but the answers, as one text."""
        return JOINT.join(turn.text for turn in self.turns if turn.role != "assistant")

    @property
    def uses_tools(self) -> bool:
        return bool(self.tools) or any(turn.role == "tool" or turn.tool_fields for turn in self.turns)

    @property
    def is_plain_pair(self) -> bool:
        first, *rest = self.turns
        return first.role == "user" and len(rest) == 1 and not (rest[0].reasoning or self.uses_tools)

    @property
    def shown(self) -> str:
        """The last prompt and answer, written as "prompt -> answer"."""
        return ARROW.join(turn.text for turn in self.turns[-2:])

    def as_item(self) -> str:
        """Join the whole dialogue into one text, which is used to compare and to hash dialogues."""
        texts = [turn.text_with_reasoning for turn in self.turns]
        if self.uses_tools or any(turn.is_masked for turn in self.turns):
            marks = [(turn.role, turn.is_masked, dict(turn.tool_fields)) for turn in self.turns]
            texts.append(json.dumps([marks, self.tools]))
        return JOINT.join(texts)

    def exchanges(self) -> list[tuple[str, Turn]]:
        return exchanges(self.turns)


class Pair(Dialogue):
    """A dialogue of just one prompt and one answer. Its methods are faster, which matters in large files."""

    __slots__ = ()
    uses_tools, is_plain_pair = False, True

    @property
    def prompt(self) -> str:
        return self.turns[0].text

    asked = prompt

    def as_item(self) -> str:
        prompt, answer = self.turns
        return prompt.text + JOINT + answer.text

    def exchanges(self) -> list[tuple[str, Turn]]:
        prompt, answer = self.turns
        return [(prompt.text, answer)]

    def _replace(self, **changes: Any) -> Dialogue:  # type: ignore[override]
        """Return a changed copy as a Dialogue, since it may no longer be a plain pair."""
        return Dialogue(*self)._replace(**changes)


def exchanges(turns: Sequence[Turn]) -> list[tuple[str, Turn]]:
    """Return (prompt, answer) pairs for a model with no chat template. System messages join the prompt."""
    found, prompt = [], ""
    for turn in turns:
        if turn.role == "assistant":
            found.append((prompt, turn))
            prompt = ""
        else:
            prompt += f"{turn.text}\n" if turn.role == "system" else turn.text
    return found


def example_prompts(dialogues: Sequence[Dialogue]) -> list[str]:
    return list(dict.fromkeys(dialogue.prompt for dialogue in dialogues))[:EXAMPLE_PROMPTS]


def usual_system(dialogues: Sequence[Dialogue]) -> str:
    """Return the system message that most of the dialogues share, or an empty string."""
    counts = Counter(dialogue.system for dialogue in dialogues)
    return next((system for system, count in counts.items() if 2 * count > len(dialogues)), "")


def are_few(count: int, total: int) -> bool:
    """Whether `count` rows out of `total` are few enough to skip without misleading the user."""
    return count < total and count <= max(1, MOST_SKIPPED * total)


def notes_on_skipping(problems: Sequence[str], total: int) -> list[str]:
    """Given one message per unusable row, return a note about them. Refuse the data if there are many."""
    if not problems:
        return []
    if not are_few(len(problems), total):
        share = f"In all, {len(problems):,} of {counted(total, 'row')} cannot be used."
        raise UserError(f"{problems[0]} {share}")
    return [f"Skipped {counted(len(problems), 'row')} that cannot be used. {problems[0]}"]
