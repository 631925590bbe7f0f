"""JSON Lines of `messages`, each with a role and a content."""

from collections.abc import Iterator

from engine.data.files.formats import json_cell
from engine.data.files.tables import Table
from engine.errors import UserError
from engine.text import counted

FORM = '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}'


def holds_conversations(table: Table) -> bool:
    return table.delimiter == "json" and "messages" in next(table.objects())[1]


def read_conversations(table: Table, notes: list[str]) -> Iterator[list[str]]:
    """The texts of each: perhaps a system message, then the user's and the assistant's in turn."""
    unanswered = []
    for line, row in table.objects():
        where, messages = f"{table.document.path}, line {line:,}", row.get("messages")
        if not isinstance(messages, list) or not all(map(_is_message, messages)):
            raise UserError(f"{where} is not a conversation of texts: {FORM}")
        messages = [message for message in messages if message["content"].strip()]
        roles = [message["role"].strip().casefold() for message in messages]
        has_system = roles[:1] == ["system"]
        expected = (["system"] * has_system + ["user", "assistant"] * len(roles))[: len(roles)]
        if roles != expected:
            raise UserError(
                f"{where} has the roles {', '.join(roles[:8])}, not counting empty messages. After any "
                "system message, user and assistant must take turns."
            )
        answered = len(roles) - (len(roles) - has_system) % 2
        unanswered += [line] * (answered < len(roles) or answered < 2)
        if answered >= 2:
            yield [json_cell(message["content"]) for message in messages[:answered]]
    if unanswered:
        what = counted(len(unanswered), "conversation")
        notes.append(f"Left out the unanswered end of {what}, the first on line {unanswered[0]:,}.")


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in ("role", "content"))
