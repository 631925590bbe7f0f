"""A file of rows for a fine-tuned model to answer: a table like the one it learned from, or a text a line."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from engine.config import DataSettings
from engine.data.files.formats import from_fasttext, is_fasttext
from engine.data.files.tables import Table, cell_text, is_quoted_column, shows_columns
from engine.data.further_files import inherited_notes, settings_for
from engine.data.labelled import Row, table_rows
from engine.data.sources import Sources, with_known_columns
from engine.errors import UserError


def read_questions(
    path: Path, trained_on: DataSettings, single: bool, notes: list[str], values: Mapping[str, Any] = {}
) -> list[Row]:
    """`single` says that one text makes a whole row, so that a plain list will do."""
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
