"""Renders chat templates, which turn messages into a model's input. As untrusted code, they run sandboxed."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

import tokenizers
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, LoopControlExtension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from engine.data.tokens.bpe import BpeTokenizer
from engine.errors import UserError

Messages = list[dict[str, Any]]
MOST_ADDED = 100_000  # A template may write this many characters, plus four times the messages' length.
ESCAPE = "\ufeff"  # a byte-order mark, which is removed from all data as it is read


class GenerationTag(Extension):
    """Some templates mark the answers with {% generation %}, which itself writes nothing."""

    tags = {"generation"}  # noqa: RUF012 (as Jinja declares it)

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, which blocks files and Python, with a limit on `*` and `**` to protect the memory."""

    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(each) if isinstance(each, int | float) else len(each) for each in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > MOST_ADDED:
            raise SecurityError(f"it uses {operator} to make something very large")
        return super().call_binop(context, operator, left, right)


class ChatTemplate:
    """Renders a template as transformers does, but within limits. Every rendering sees `variables`."""

    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        extensions = [LoopControlExtension, GenerationTag]
        sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        sandbox.filters["tojson"] = _to_json
        try:
            self._template = sandbox.from_string(source, {**variables, "raise_exception": _refuse})
        except Exception as error:
            raise UserError(f"The model's chat template cannot be read: {error}") from None

    def render(self, messages: Messages, tools: Messages | None = None, *, asks: bool = False) -> str:
        """Render the messages. With `asks`, add the generation prompt, which starts the assistant's turn."""
        parts = []
        remaining = MOST_ADDED + 4 * len(repr([messages, tools]))
        given = {"messages": messages, "add_generation_prompt": asks} | ({"tools": tools} if tools else {})
        try:
            for part in self._template.generate(given):
                parts.append(part)
                remaining -= len(part)
                if remaining < 0:
                    raise SecurityError("it writes far more than the conversation")
        except Exception as error:
            raise UserError(f"The model's chat template failed: {error}") from None
        return "".join(parts)


def with_default_system(source: str, system: str) -> str:
    """Return a template that starts with this system message, unless the conversation has its own."""
    if not system:
        return source
    default = json.dumps([{"role": "system", "content": system}], ensure_ascii=False)
    condition = "{% if messages[0]['role'] != 'system' %}"
    return f"{condition}{{% set messages = {default} + messages %}}{{% endif %}}\n{source}"


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Replaces Jinja's `tojson`, which is meant for HTML and would escape angle brackets."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


class LiteralEncoder:
    """Encodes text in which some special tokens must be read as plain text, as in a user's message.

    The tokenizers library matches special tokens first, and normalizes the rest afterwards. A special token
    with ESCAPE inside it is therefore not matched, and a normalizer then removes ESCAPE.
    """

    def __init__(self, bpe: BpeTokenizer) -> None:
        self._bpe = bpe
        spellings = "|".join(re.escape(bpe.spelling(token)) for token in sorted(bpe.special_ids))
        self._special = re.compile(f"(?={spellings}).", re.DOTALL) if spellings else None

    def escaped(self, text: str) -> str:
        return self._special.sub(rf"\g<0>{ESCAPE}", text) if self._special else text

    def encode(self, text: str) -> tokenizers.Encoding:
        """Encode the text. Special tokens count as such, except those that were escaped."""
        if ESCAPE not in text:
            return self._bpe.encode_marked_up(text)
        return self._unescaping.encode(text.encode(errors="replace").decode(), add_special_tokens=False)

    @cached_property
    def _unescaping(self) -> tokenizers.Tokenizer:
        definition = json.loads(self._bpe.definition) | {"padding": None, "truncation": None}
        unescape = {"type": "Replace", "pattern": {"String": ESCAPE}, "content": ""}
        steps = [unescape, *filter(None, [definition.get("normalizer")])]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
        for token in definition["added_tokens"]:
            token["normalized"] &= not token["special"]
        return tokenizers.Tokenizer.from_str(json.dumps(definition))
