"""Reads a new file for a trained run to score or label, with the settings that read the run's own data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from engine.config import DataSettings
from engine.config.fields import show
from engine.config.root import ABOUT_FILES, check
from engine.data.corpus import read_source
from engine.data.dialogue import Dialogue
from engine.data.files.formats import from_fasttext, is_fasttext
from engine.data.files.tables import Table, cell_text, is_quoted_column, is_table, shows_columns
from engine.data.labelled import Row, table_rows
from engine.data.pairs import read_pairs
from engine.data.sources import Sources, with_known_columns
from engine.errors import UserError
from engine.text import listed

COLUMNS = ("data.text_columns", "data.choice_columns", "data.prompt_column", "data.answer_column")
WITHOUT_COLUMNS = {"text_columns": None, "delimiter": "auto", "header": None}


def settings_for(file: Path, trained_on: DataSettings, values: Mapping[str, Any]) -> DataSettings:
    """Return the run's data settings with `file` as the only source, and the user's `values` applied."""
    allowed = {*ABOUT_FILES, *COLUMNS}
    if trained_on.kind == "lines" and values.get("data.kind") == "text":  # The file is scored as one text.
        allowed.add("data.kind")
    if others := [key for key in values if key not in allowed]:
        raise UserError(f"{others[0]} would have no effect: --set only says how to read the file.")
    source = {"source": str(file.absolute()), "val_source": None, "test_source": None}
    changes = {key.removeprefix("data."): value for key, value in values.items()}
    return check(DataSettings, trained_on.model_dump() | source | changes)


def for_answers_only(trained_on: DataSettings) -> DataSettings:
    """For a run on prompts and answers, return settings that read only answers. Others are unchanged."""
    if trained_on.kind != "pairs":
        return trained_on
    columns = None if trained_on.answer_column is None else [trained_on.answer_column]
    return trained_on.model_copy(update={"kind": "lines", "text_columns": columns})


def inherited_notes(settings: DataSettings, values: Mapping[str, Any]) -> list[str]:
    """Tell the user which of the run's settings were assumed, since a wrong one may raise no error."""
    current, defaults = settings.model_dump(), DataSettings().model_dump()
    names = [key.removeprefix("data.") for key in ABOUT_FILES if key not in values]
    inherited = [f"data.{name} = {show(current[name])}" for name in names if current[name] != defaults[name]]
    if not inherited:
        return []
    return [f"Read {Path(settings.source).name} with the run's {listed(inherited)}. --set changes that."]


def read_texts(
    file: Path, trained_on: DataSettings, values: Mapping[str, Any], notes: list[str]
) -> Sequence[str | Dialogue]:
    """Return the file's list entries, or its prompts with their answers, or its content as one text."""
    settings = settings_for(file, trained_on, values)
    if settings.text_columns and "data.text_columns" not in values and _lacks_columns(settings):
        settings = settings_for(file, trained_on.model_copy(update=WITHOUT_COLUMNS), values)
    sources = Sources(settings, whole=True)
    texts = read_pairs(sources) if settings.kind == "pairs" else _items_or_text(sources)
    notes += [*inherited_notes(settings, values), *sources.notes]
    return texts


def _items_or_text(sources: Sources) -> list[str]:
    texts = read_source(sources)
    return ["".join(texts)] if sources.settings.kind == "text" else texts


def _lacks_columns(settings: DataSettings) -> bool:
    """Whether the file is a plain list or text. A run that was trained on a table can score those too."""
    plain, columns = settings.model_copy(update=WITHOUT_COLUMNS), settings.text_columns or []
    document = next(Sources(plain, whole=True).documents("train"))
    if not is_table(document, plain, columns):
        return True
    table = Table(document, settings)
    return table.is_list and columns != [1] and not table.has_columns(columns)


def read_unlabelled_rows(
    path: Path, trained_on: DataSettings, single: bool, notes: list[str], values: Mapping[str, Any] = {}
) -> list[Row]:
    """Return the rows to label. `single` means that the model takes one text, so a plain list works too."""
    settings = settings_for(path, trained_on, values)
    notes += inherited_notes(settings, values)
    columns = with_known_columns(trained_on.source, settings).text_columns or ["text"]
    settings = settings.model_copy(update={"text_columns": columns, "header": bool(settings.header)})
    sources = Sources(settings, whole=True)
    rows: list[Row] = []
    for document in sources.documents("train"):
        if single and is_fasttext(document):
            table = Table(from_fasttext(document), settings.model_copy(update={"text_columns": ["text"]}))
        elif single and not (shows_columns(document, settings, columns) or is_quoted_column(document)):
            lines = ((number, line.strip()) for number, line in enumerate(document.lines(), 1))
            rows += (Row((cell_text(line, settings),), (), "", number) for number, line in lines if line)
            continue
        else:
            table = Table(document, settings)
        if single and table.is_list and not table.has_columns(columns):
            table = Table(document, settings.model_copy(update={"text_columns": [1], "header": False}))
        wanted = [*(table.settings.text_columns or ()), *(settings.choice_columns or ())]
        names = [column for column in wanted if isinstance(column, str)]
        if names and table.delimiter != "json" and not table.has_columns(names):
            raise UserError(
                f"{document.path} {table.describe()}. The model reads the columns "
                f"{', '.join(map(repr, names))}: name them so in a header row."
            )
        rows += table_rows(table, sources.notes, labelled=False)
    notes += sources.notes
    if not rows:
        raise UserError(" ".join([f"{path} is empty: it has 0 rows.", *notes]))
    return rows
