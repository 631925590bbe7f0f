"""What a table's labels mean: classes, a score, or the right one of several choices."""

import math
import statistics
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Literal

from pydantic import BaseModel

from engine.config import Config
from engine.data.labelled import Row
from engine.errors import UserError

MAX_CLASSES = 1000


class Task(BaseModel, frozen=True):
    """Stored in the checkpoint, so that a model answers after its table is gone."""

    shape: Literal["classify", "entail", "similarity", "choice"]
    classes: tuple[str, ...] = ()  # or the names of the choices; none for a score
    # A score is learned as (score - mean) / spread, so that its units need no other learning rate.
    mean: float = 0.0
    spread: float = 1.0

    @property
    def outputs(self) -> int:
        return 1 if self.shape == "choice" else max(1, len(self.classes))

    def targets(self, rows: Sequence[Row]) -> list[float]:
        """Each row's class by number, or its standardised score."""
        if not self.classes:
            return [(float(row.label) - self.mean) / self.spread for row in rows]
        numbers = {name: number for number, name in enumerate(self.classes)}
        return [numbers[row.label] if row.label in numbers else row.choices.index(row.label) for row in rows]

    def row(self, texts: Sequence[str]) -> Row:
        """What someone typed, as a row without a label."""
        if self.shape == "classify":
            return Row((" ".join(texts),), (), "")
        if self.shape == "choice":
            if len(texts) < 3:
                raise UserError(
                    f"This model needs a context and two or more choices, and got {len(texts)} text(s)."
                )
            return Row((texts[0],), tuple(texts[1:]), "")
        if len(texts) != 2:
            raise UserError(f"This model compares two texts, and got {len(texts)}.")
        return Row(tuple(texts), (), "")

    def choice_names(self, count: int) -> tuple[str, ...]:
        return self.classes if count == len(self.classes) else tuple(str(n + 1) for n in range(count))


def find_task(config: Config, splits: dict[str, list[Row]]) -> Task:
    assert config.finetune
    shape, wanted = config.finetune.task, config.finetune.labels
    rows = [row for part in splits.values() for row in part]
    _require_columns(shape, rows[0])
    if shape == "choice":
        return Task(shape=shape, classes=_choice_names(config, rows))
    labels = sorted({row.label for row in rows})
    words = [label for label in labels if not _is_number(label)]
    if len(labels) < 2:
        raise UserError(f"Every row has the label {labels[0]!r}. Check data.label_column.")
    if wanted == "score" and words:
        raise UserError(f'finetune.labels = "score", but the label {words[0]!r} is not a number.')
    graded = not words and len(labels) > 2
    graded = graded and (shape == "similarity" or not all(float(label).is_integer() for label in labels))
    if wanted == "score" or (wanted == "auto" and graded):
        scores = [float(row.label) for row in splits["train"]]
        return Task(shape=shape, mean=statistics.fmean(scores), spread=statistics.pstdev(scores) or 1.0)
    if wanted == "auto" and len(labels) > 12 and 0 < len(words) <= len(labels) / 10:
        raise UserError(
            f"The labels look like scores, but {words[0]!r} is not a number. "
            'Correct it, or set finetune.labels = "classes".'
        )
    if wanted == "auto" and len(labels) > MAX_CLASSES:
        raise UserError(
            f"data.label_column has {len(labels):,} different values. If it is the right column, "
            'set finetune.labels to "classes" or "score".'
        )
    return Task(shape=shape, classes=tuple(labels if words else sorted(labels, key=float)))


def _require_columns(shape: str, row: Row) -> None:
    if shape in ("entail", "similarity") and len(row.texts) != 2:
        raise UserError(f'finetune.task = "{shape}" needs two data.text_columns, not {len(row.texts)}.')
    if shape == "choice" and len(row.choices) < 2:
        raise UserError('finetune.task = "choice" needs two or more data.choice_columns.')
    if shape != "choice" and row.choices:
        raise UserError('data.choice_columns needs finetune.task = "choice".')


def _choice_names(config: Config, rows: list[Row]) -> tuple[str, ...]:
    """The first way of naming the choices that fits every label. A label may also repeat its choice."""
    count = len(rows[0].choices)
    from_one, from_zero = (tuple(str(first + n) for n in range(count)) for first in (1, 0))
    letters = ascii_uppercase[:count]
    columns = tuple(map(str, config.data.choice_columns or ()))
    labels = {row.label for row in rows if row.label not in row.choices}
    for names in (from_one, from_zero, tuple(letters), tuple(letters.lower()), columns):
        if len(names) == count and labels <= set(names):
            return names
    raise UserError(
        f"The label {min(labels - set(from_one))!r} names none of the {count} choices. data.label_column "
        "should hold the right one's number, its letter, its column's name or its text."
    )


def _is_number(label: str) -> bool:
    try:
        return math.isfinite(float(label))
    except ValueError:
        return False
