"""A chat template turns messages into the text that a model reads. It is a program, and from a download."""

import json
import re
from typing import Any, NoReturn

from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from engine.data.tokens.bpe import Conventions
from engine.errors import UserError

Messages = list[dict[str, str]]  # each a role and a content
MOST_ADDED = 100_000  # characters, beyond twice those of the messages
GENERATION_TAG = re.compile(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}")  # marks answers, and writes nothing


class Sandbox(ImmutableSandboxedEnvironment):
    """It reaches no files and no Python. Nor may one multiplication fill the memory."""

    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(each) if isinstance(each, int | float) else len(each) for each in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > MOST_ADDED:
            raise SecurityError(f"it uses {operator} to make something very large")
        return super().call_binop(context, operator, left, right)


class ChatTemplate:
    def __init__(self, conventions: Conventions) -> None:
        sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        sandbox.filters["tojson"] = lambda value, indent=None: json.dumps(
            value, ensure_ascii=False, indent=indent
        )
        known = {
            "bos_token": conventions.bos_token,
            "eos_token": conventions.eos_token,
            "raise_exception": _refuse,
        }
        try:
            source = GENERATION_TAG.sub(r"{#\1 \2#}", conventions.chat_template)
            self._template = sandbox.from_string(source, known)
        except Exception as error:
            raise UserError(f"The model's chat template cannot be read: {error}") from None

    def render(self, messages: Messages, *, asks: bool) -> str:
        """With `asks`, it ends where the assistant's answer would begin."""
        parts, room = [], MOST_ADDED + 2 * sum(len(each["content"]) + 100 for each in messages)
        try:
            for part in self._template.generate(messages=messages, add_generation_prompt=asks):
                parts.append(part)
                if (room := room - len(part)) < 0:
                    raise SecurityError("it writes far more than the conversation")
        except Exception as error:
            raise UserError(f"The model's chat template failed: {error}") from None
        return "".join(parts)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
