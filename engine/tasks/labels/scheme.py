"""What a table's labels mean (classes, a score, or the right choice), and how good a model's answers are."""

import re
import statistics
from collections.abc import Callable, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from engine.config import Config
from engine.data.labelled import LabelledCorpus, Row, is_number, meaning
from engine.errors import UserError

CHOICE_MARK = re.compile(r"\(?(\w)[).:](\s|$)")  # This matches labels such as "C)" and "B. nice".
Floats = NDArray[np.float32]


class LabelScheme(BaseModel, frozen=True):
    """What the labels mean. A checkpoint stores this, so that the model can answer without its table."""

    shape: Literal["classify", "entail", "similarity", "choice"]  # GPT-1's input formats: see sequences.py.
    classes: tuple[str, ...] = ()  # In multiple choice, these name the choices. Regression has none.
    answers: Literal["name", "text", "mixed"] = "name"  # A label is the right choice's name or its text.
    # A score is learned as (score - mean) / spread, so that one learning rate suits scores in any units.
    mean: float = 0.0
    spread: float = 1.0

    @property
    def outputs(self) -> int:
        return 1 if self.shape == "choice" else max(1, len(self.classes))

    def targets(self, rows: Sequence[Row]) -> list[float]:
        """Return each row's class number, or its standardised score."""
        if not self.classes:
            return [(float(row.label) - self.mean) / self.spread for row in rows]
        if self.shape == "choice":
            return [self.position(row) or 0 for row in rows]
        numbers = {name: number for number, name in enumerate(self.classes)}
        return [numbers[row.label] for row in rows]

    def position(self, row: Row) -> int | None:
        """Return the number of the choice that the row's label names, counting from 0."""
        places = {"name": [self.classes], "text": [row.choices], "mixed": [self.classes, row.choices]}
        ways: list[Callable[[str], object]] = [str, meaning]  # Try the exact spelling first.
        for normalise in ways:
            for options in places[self.answers]:
                if normalise(row.label) in (known := list(map(normalise, options))):
                    return known.index(normalise(row.label))
        mark = CHOICE_MARK.match(row.label) if self.answers == "name" else None
        return self.classes.index(mark[1]) if mark and mark[1] in self.classes else None

    def row(self, texts: Sequence[str]) -> Row:
        """Turn the texts that a user typed into a row without a label."""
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


def find_scheme(config: Config, corpus: LabelledCorpus) -> LabelScheme:
    assert config.finetune
    shape = config.finetune.task
    rows = [row for part in corpus.splits.values() for row in part]
    _require_columns(shape, rows[0])
    if shape == "choice":
        return _choice_scheme(config, rows)
    labels = sorted({row.label for row in rows})
    if len(labels) < 2:
        raise UserError(f"Every row has the label {labels[0]!r}. Check data.label_column.")
    if corpus.has_scores:
        scores = [float(row.label) for row in corpus.splits["train"]]
        return LabelScheme(
            shape=shape, mean=statistics.fmean(scores), spread=statistics.pstdev(scores) or 1.0
        )
    return LabelScheme(
        shape=shape, classes=tuple(sorted(labels, key=float) if all(map(is_number, labels)) else labels)
    )


def _require_columns(shape: str, row: Row) -> None:
    if shape in ("entail", "similarity") and len(row.texts) != 2:
        raise UserError(f'finetune.task = "{shape}" needs two data.text_columns, not {len(row.texts)}.')
    if shape == "choice" and len(row.choices) < 2:
        raise UserError('finetune.task = "choice" needs two or more data.choice_columns.')
    if shape != "choice" and row.choices:
        raise UserError('data.choice_columns needs finetune.task = "choice".')


def _choice_scheme(config: Config, rows: list[Row]) -> LabelScheme:
    """Find the one way of naming the right choice that fits every label in the column."""
    assert config.finetune
    count, wanted = len(rows[0].choices), config.finetune.answers
    from_one, from_zero = (tuple(str(first + n) for n in range(count)) for first in (1, 0))
    capitals = any(re.match(r"\(?[A-Z]($|[).:])", row.label) for row in rows)
    letters = ascii_uppercase if capitals else ascii_lowercase
    names = {"from-1": from_one, "from-0": from_zero, "letter": tuple(letters[:count])}
    names["column"] = tuple(map(str, config.data.choice_columns or ()))
    if wanted == "mixed":
        tasks = {
            form: LabelScheme(shape="choice", classes=each, answers="mixed") for form, each in names.items()
        }
    else:
        tasks = {form: LabelScheme(shape="choice", classes=each) for form, each in names.items()}
        tasks["text"] = LabelScheme(shape="choice", classes=from_one, answers="text")
        tasks = tasks if wanted == "auto" else {wanted: tasks[wanted]}
    readings = {form: [scheme.position(row) for row in rows] for form, scheme in tasks.items()}
    fitting = [
        form for form, found in readings.items() if None not in found and len(tasks[form].classes) == count
    ]
    # Numbered columns have names like 2 and 3. If a label also fits as a position, it is taken for one.
    fitting = [form for form in fitting if form != "column" or form == fitting[0]]
    if not fitting:
        misfit = rows[min(readings.values(), key=lambda found: found.count(None)).index(None)]
        raise UserError(
            f"The label {misfit.label!r} on line {misfit.line} names none of the {count} choices in the way "
            "that the others do. data.label_column should hold the right one's number, its letter, "
            "its column's name or its text, the same in every row. See finetune.answers."
        )
    rival = next((form for form in fitting if readings[form] != readings[fitting[0]]), None)
    if rival and wanted == "auto":
        raise UserError(
            "The labels can name the right choice in two ways, and those disagree. "
            f'Set finetune.answers to "{fitting[0]}" or "{rival}".'
        )
    return tasks[fitting[0]]


def label_metrics(scheme: LabelScheme, outputs: Floats, targets: Floats) -> dict[str, float]:
    if not scheme.classes:
        return {"pearson": pearson(outputs[:, 0], targets)}
    truth, predicted = targets.astype(np.int64), outputs.argmax(1)
    size = len(scheme.classes)
    hits = np.bincount(truth[truth == predicted], minlength=size)
    named = np.bincount(truth, minlength=size) + np.bincount(predicted, minlength=size)
    # Macro F1: every class that occurs counts the same, however rare.
    f1 = (2 * hits[named > 0] / named[named > 0]).mean()
    metrics = {"accuracy": float(hits.sum() / len(truth)), "f1": float(f1)}
    # A model that always gives one answer can look accurate, if that class is common.
    if len(set(predicted)) == 1 and len(set(truth)) > 1:
        metrics["one_answer"] = 1.0
    return metrics


def pearson(first: Floats, second: Floats) -> float:
    """Return Pearson's correlation, or 0 if either series is constant."""
    a, b = (values - values.mean(dtype=np.float64) for values in (first.astype(np.float64), second))
    scale = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / scale) if 0 < scale < np.inf else 0.0
