"""Reads prompt-answer pairs and chats as release 0.2.0 did (run format 3), so its runs get the same data.

That release used only the roles and contents of `messages`. From a table it used only two columns, and the
`input` beside an `instruction`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from engine.config.data import Column
from engine.data.dialogue import Dialogue
from engine.data.files.conversations import ConversationReader
from engine.data.files.delimiters import NumberedRow
from engine.data.files.formats import json_cell
from engine.data.files.tables import Table

# The column names that 0.2.0 knew. It could mistake any other two-column header for the first pair.
USUAL_COLUMNS = (
    *(("prompt", name) for name in ("answer", "completion", "response")),
    *(("instruction", name) for name in ("output", "response")),
    *(("question", "answer"), ("input", "output"), ("source", "target")),
)


def holds_messages(table: Table) -> bool:
    if table.settings.names_columns or table.delimiter != "json":
        return False
    return "messages" in next(table.objects())[1]


def read_messages(table: Table, notes: list[str]) -> list[Dialogue]:
    records = ((line, _roles_and_contents(row.get("messages"))) for line, row in table.objects())
    return ConversationReader(table).read(records, notes)


def with_inputs(
    rows: Iterable[NumberedRow], table: Table, prompt: Column, names: set[str]
) -> Iterator[NumberedRow]:
    has_inputs = prompt == "instruction" and not table.settings.names_columns and "input" in names
    inputs = dict(table.select([("data.prompt_column", "input")], [])) if has_inputs else {}
    for line, (asked, answered) in rows:
        yield line, ["\n\n".join([asked, *inputs.get(line, ())]), answered]


def _roles_and_contents(messages: Any) -> list[dict[str, Any]]:
    given = [each for each in messages if isinstance(each, dict)] if isinstance(messages, list) else []
    return [{"role": each.get("role"), "content": json_cell(each.get("content")).strip()} for each in given]
