"""Turns a record (a row or JSON object) into a dialogue, whichever of the usual layouts it has.

    {"messages": [{"role": "user", "content": "Hi"}, ...]}           OpenAI, TRL
    {"conversations": [{"from": "human", "value": "Hi"}, ...]}       ShareGPT
    {"instruction": ..., "input": ..., "output": ..., "history": ...}   Alpaca, Dolly
    {"prompt": [...], "completion": [...]}                           TRL
    {"chosen": "\\n\\nHuman: Hi\\n\\nAssistant: ..."}                   Anthropic's HH
    [{"role": "user", "content": "Hi"}, ...]

Each field is removed from the record when it is used, so a note can name the fields that are left over.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice, pairwise, product
from typing import Any

from engine.data.dialogue import Dialogue, Turn, notes_on_skipping
from engine.data.files.formats import is_nested, json_cell, parsed_json
from engine.data.files.reading import clean
from engine.data.files.tables import Table, cell_text
from engine.errors import UserError
from engine.text import counted, first_few, shortened

Fields = dict[str, Any]
FORM = '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}'
RECORDS_LOOKED_AT = 20
ANSWER_FIELDS = ("chosen", "completion", "response", "output", "answer")
# A table uses its first match of (prompt, answer) names. Stored runs rely on the order, so add new ones last.
USUAL_COLUMNS = (
    *(("prompt", name) for name in ("answer", "completion", "response")),
    *(("instruction", name) for name in ("output", "response")),
    *(("question", "answer"), ("input", "output"), ("source", "target"), ("user", "assistant")),
    *product(("prompt", "instruction", "question", "query"), ANSWER_FIELDS),
    *(("questions", "answers"), ("problem", "solution"), ("human", "assistant")),
    *(("input", "response"), ("context", "response")),
)
PROMPT_FIELDS = tuple(dict.fromkeys(prompt for prompt, _ in USUAL_COLUMNS if prompt != "context"))
CONTEXT_FIELDS = ("input", "context")
SYSTEM_FIELDS = ("system", "system_prompt", "system_message", "system_instruction", "systeminstruction")
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
ROLE_FIELDS, TEXT_FIELDS = ("role", "from", "speaker"), ("content", "value", "text", "parts")
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "chatbot", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
}
# These fields say whether to train on an answer. Each maps to its values for yes and its values for no.
MASKS = {
    **dict.fromkeys(("weight", "loss_weight"), (("1", "1.0"), ("0", "0.0"))),
    "masked": (("false",), ("true",)),
    **dict.fromkeys(("label", "kto_tag", "train", "training", "loss"), (("true",), ("false",))),
}
BINARY_LABELS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
SPEAKER_IN_TRANSCRIPT = re.compile(r"\n\n(Human|Assistant): ")


def holds_conversations(table: Table) -> bool:
    records = islice(table.records(), RECORDS_LOOKED_AT) if table.delimiter == "json" else ()
    return any(_is_turns(value, name) for _, record in records for name, value in _record(record).items())


def place_prefix(table: Table) -> str:
    """Return the words before a row's number in a message. JSON arrays and Parquet files have no lines."""
    return f"{table.document.path.name}, {'record' if table.document.delimiter == 'json' else 'line'}"


def unused_parts(table: Table, names: set[str]) -> list[str]:
    """Return a note on the unused columns `names` that look like parts of a conversation."""
    parts = (*SYSTEM_FIELDS, *CONTEXT_FIELDS, *REASONING_FIELDS, "history")
    return _note_on_unused(table, [name for name in parts if name in names])


def _note_on_unused(table: Table, names: list[str]) -> list[str]:
    note = f"These fields of {table.document.path.name} are not used: {first_few(names, 12)}."
    return [note] if names else []


@lru_cache(1024)
def field_name(name: str | int) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


class ConversationReader:
    """Reads records as dialogues. `columns` names the prompt and answer fields, if they are known."""

    def __init__(self, table: Table, columns: tuple[str, str] | None = None) -> None:
        self._table, self._columns = table, columns
        self._unused: dict[str, None] = {}

    def read(self, records: Iterable[tuple[int, object]], notes: list[str]) -> list[Dialogue]:
        dialogues, problems, unanswered, masked = [], [], [], []
        total = 0
        prefix = place_prefix(self._table)
        for line, record in records:
            total += 1
            place, fields = f"{prefix} {line:,}", _record(record)
            if pair := self._plain_pair(fields):
                dialogues.append(Dialogue.pair(*pair, place))
                continue
            try:
                turns, tools = self._conversation(fields)
            except UserError as error:
                problems.append(f"{place} {error}")
                continue
            end = max((at + 1 for at, turn in enumerate(turns) if at and turn.is_target), default=0)
            if end:
                dialogues.append(Dialogue(tuple(turns[:end]), tools, place, is_chat=not self._columns))
            if any(turn.is_masked for turn in turns):
                masked.append(place)
            elif not end or end < len(turns):
                unanswered.append(place)
        notes += notes_on_skipping(problems, total)
        if unanswered:
            what = counted(len(unanswered), "conversation")
            notes.append(f"Left out the unanswered end of {what}, the first in {unanswered[0]}.")
        if masked:
            what = counted(len(masked), "conversation")
            notes.append(f"Answers marked as bad are not learned, in {what}, the first in {masked[0]}.")
        notes += _note_on_unused(self._table, list(self._unused))
        return dialogues

    def _plain_pair(self, fields: Fields) -> tuple[str, str] | None:
        """Return the prompt and answer of a record with no other field. This fast path serves large files."""
        if not self._columns or len(fields) != 2:
            return None
        asked, answered = map(fields.get, self._columns)
        if not isinstance(asked, str) or not isinstance(answered, str):
            return None
        pair = self._text(asked), self._text(answered)
        return pair if all(pair) else None

    def _conversation(self, fields: Fields) -> tuple[list[Turn], list[Fields]]:
        # A file that was joined from several may change its layout, unless the user has named the columns.
        if self._columns and (self._table.settings.names_columns or fields.keys() >= set(self._columns)):
            prompt, answer = self._columns
        else:
            prompt, answer = _usual_fields(fields)
        asked, answered = fields.pop(prompt, None), fields.pop(answer, None)
        if _is_turns(asked, prompt):
            turns = self._turns(asked)
        else:
            parts = [asked, *(fields.pop(name) for name in CONTEXT_FIELDS if name in fields)]
            question = "\n\n".join(filter(None, map(self._text, parts)))
            turns = [Turn("user", question)] if question else []
        if _is_turns(answered) or _is_turns([answered]):
            replies = self._turns(answered if isinstance(answered, list) else [answered])
            # Some files repeat the prompt in the answer's list, with or without its system message.
            if replies and replies[0].role in ("system", "user"):
                turns = turns[:1] if turns and (turns[0].role, replies[0].role) == ("system", "user") else []
            turns += replies
        elif turns and (text := self._text(answered)):
            turns.append(Turn("assistant", text, self._text(_take(fields, REASONING_FIELDS))))
        if turns and turns[0].role != "system":
            system = _take(fields, SYSTEM_FIELDS)
            system = self._text(_message_text(system) if is_nested(system) else system)
            history = self._turns(_as_list(fields.pop("history", None), "history"))
            turns = [Turn("system", system), *history, *turns] if system else [*history, *turns]
        if (label := str(fields.get("label"))) in BINARY_LABELS and self._has_binary_labels:
            fields["label"] = BINARY_LABELS[label]
        if turns and _is_masked(fields):
            turns = [turn._replace(is_masked=turn.role == "assistant") for turn in turns]
        for before, turn in pairwise(turns):
            if before.role == turn.role and turn.role in ("user", "assistant"):
                raise UserError(f"has two {turn.role} turns in a row.")
        tools = list(map(_tool_entry, _as_list(_take(fields, ("tools", "functions")), "tools")))
        if turns:
            self._note_unused(fields)
        return turns, tools

    @cached_property
    def _has_binary_labels(self) -> bool:
        """Whether `label` holds only 0 and 1, which mean bad and good. Otherwise it names classes."""
        labels = (_fields(record).get("label") for _, record in self._table.records())
        with suppress(UserError):  # `read` reports a broken line when it gets there.
            return all(label in (None, "") or str(label).casefold() in BINARY_LABELS for label in labels)
        return False

    def _turns(self, entries: list[Any]) -> list[Turn]:
        """Convert messages, texts or pairs of texts to turns. Bare texts alternate, with the user first."""
        flat = [each for entry in entries for each in (entry if isinstance(entry, list) else [entry])]
        messages = (
            _fields(each) if isinstance(each, dict) else {"role": ("user", "assistant")[at % 2], "text": each}
            for at, each in enumerate(flat)
        )
        return [turn for turn in map(self._turn, messages) if turn.text.strip() or turn.tool_fields]

    def _turn(self, fields: Fields) -> Turn:
        speaker = _speaker(fields)
        if speaker not in ROLES:
            roles = "system, user, assistant or tool"
            raise UserError(f"has a turn whose role is {shortened(speaker, 30)!r}, and not {roles}.")
        role, content = ROLES[speaker], _take(fields, TEXT_FIELDS)
        calls, reasoning = _take(fields, ("tool_calls", "function_call")), _take(fields, REASONING_FIELDS)
        if _is_parts(content):
            content = list(content)
            reasoning = _take_parts(content, REASONING_FIELDS) or reasoning
            calls = list(map(_parsed_if_text, _take_parts(content, ("tool_call",)))) or calls
        if speaker == "function_call":
            calls, content = content, None
        tool_fields: Fields = {}
        if calls:
            tool_fields["tool_calls"] = list(map(_tool_call, _as_list(calls, "tool_calls")))
        if role == "tool":
            tool_fields |= {name: fields.pop(name) for name in ("name", "tool_call_id") if name in fields}
            content = content if isinstance(content, str) or _is_parts(content) else json.dumps(content)
        is_masked = _is_masked(fields) and role == "assistant"
        turn = Turn(role, _message_text(content), _message_text(reasoning), is_masked)
        self._note_unused(fields)
        return turn._replace(tool_fields=tool_fields) if tool_fields else turn

    def _text(self, value: object) -> str:
        """Return the trimmed text of a field that holds one turn. In JSON, its inner spaces are kept."""
        text, settings = json_cell(_message_text(value) if _is_parts(value) else value), self._table.settings
        is_verbatim = self._table.delimiter == "json" and settings.line_breaks == "keep"
        return text if is_verbatim else cell_text(text, settings)

    def _note_unused(self, fields: Fields) -> None:
        self._unused |= {name: None for name, value in fields.items() if value not in (None, "", [], {})}


def _fields(record: object) -> Fields:
    if isinstance(record, dict):
        return {field_name(name): value for name, value in record.items()}
    return {"turns": record}


def _record(record: object) -> Fields:
    """Return a record's fields. A `chosen` field that holds a whole transcript becomes a list of turns."""
    fields = _fields(record)
    if isinstance(chosen := fields.get("chosen"), str) and chosen.startswith("\n\nHuman: "):
        _, *parts = SPEAKER_IN_TRANSCRIPT.split(chosen)
        fields["chosen"] = [{"role": parts[at], "text": parts[at + 1]} for at in range(0, len(parts), 2)]
    return fields


def _usual_fields(fields: Fields) -> tuple[str, str]:
    """Return the names of the prompt and answer fields. A whole conversation needs no answer field."""
    others = (*PROMPT_FIELDS, *ANSWER_FIELDS, "history", "rejected", "rejected_messages")
    lists = [name for name, value in fields.items() if name not in others and _is_turns(value, name)]
    prompt = next((name for name in (*lists, *PROMPT_FIELDS) if fields.get(name)), "")
    answer = next((name for name in ANSWER_FIELDS if fields.get(name)), "")
    if not prompt and not _is_turns(fields.get(answer)):
        raise UserError(f"is not a conversation such as {FORM}.")
    last = fields[prompt][-1] if lists else None
    is_whole = isinstance(last, dict) and ROLES.get(_speaker(_fields(last))) == "assistant"
    return prompt, "" if is_whole else answer


def _is_turns(value: object, name: str = "") -> bool:
    if not isinstance(value, list) or not value:
        return False
    if isinstance(value[0], str):  # The LIMA dataset stores its turns as bare strings.
        return name == "conversations"
    names = _fields(value[0]).keys()
    return not names.isdisjoint(ROLE_FIELDS) and not names.isdisjoint((*TEXT_FIELDS, "tool_calls"))


def _speaker(fields: Fields) -> str:
    return field_name(str(_take(fields, ROLE_FIELDS)))


def _is_parts(value: object) -> bool:  # Content may be a list of parts, such as {"type": "text", ...}.
    return isinstance(value, list) and any(isinstance(part, dict) and "type" in part for part in value)


def _take(fields: Fields, names: Iterable[str]) -> Any:
    """Remove and return the first of these fields that is not empty."""
    return next((fields.pop(name) for name in names if fields.get(name) not in (None, "")), None)


def _take_parts(parts: list[Any], kinds: tuple[str, ...]) -> list[Any]:
    """Remove the parts of these types from a message's content, and return what they hold."""
    taken = [part for part in parts if isinstance(part, dict) and part.get("type") in kinds]
    parts[:] = [part for part in parts if part not in taken]
    return [_take(dict(part), (*TEXT_FIELDS, *kinds)) for part in taken]


def _is_masked(fields: Fields) -> bool:
    """Whether a field in MASKS says not to train on the answer. A value such as 0.5 is left as unused."""
    is_masked = False
    for name in MASKS.keys() & fields.keys():
        (yes, no), value = MASKS[name], str(fields[name]).casefold()
        if value in (*yes, *no):
            is_masked |= value in no
            del fields[name]
    return is_masked


def _message_text(content: object) -> str:
    """Return a message's text without trimming it, so that it gets the same tokens as in other tools."""
    if isinstance(content, list):
        return "".join(map(_message_text, content))
    if isinstance(content, dict):
        kind = content.get("type", "text")
        if not str(kind).endswith("text") or not content.keys() & set(TEXT_FIELDS):
            raise UserError(f"has a part of the type {shortened(str(kind), 30)!r}. Only text can be learned.")
        return _message_text(_take(dict(content), TEXT_FIELDS))
    if not isinstance(content, str):
        return json_cell(content)
    return clean(content.encode(errors="replace").decode()).replace("\0", "")


def _parsed_if_text(value: object) -> object:
    return parsed_json(value, otherwise=value) if isinstance(value, str) else value


def _as_list(value: object, name: str) -> list[Any]:
    value = _parsed_if_text(value) or []
    if not isinstance(value, list | dict):
        raise UserError(f"has a field {name} that is not a list.")
    return value if isinstance(value, list) else [value]


def _tool_entry(entry: object) -> Fields:
    """Return a tool, or a call of one, in the form that chat templates take."""
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(entry, dict) or not isinstance(function, dict) or "name" not in function:
        raise UserError("has a tool, or a call of one, without a name.")
    return entry if "function" in entry else {"type": "function", "function": entry}


def _tool_call(entry: object) -> Fields:
    """Parse a call's arguments, which OpenAI's files store as a string that a template would quote again."""
    call = _tool_entry(entry)
    arguments = _parsed_if_text(call["function"].get("arguments", {}))
    return call | {"function": call["function"] | {"arguments": arguments}}
