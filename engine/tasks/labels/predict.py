"""The classification head that fine-tuning adds, and predicting the labels of a table's rows with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config import DataSettings
from engine.data.evaluation_files import read_unlabelled_rows
from engine.data.files.reading import clean, trimmed
from engine.data.files.tables import cell_text
from engine.data.labelled import Row
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.characters import CharTokenizer
from engine.data.tokens.marked import MarkedTokenizer
from engine.errors import UserError
from engine.events import DataNotes, Predicted, Prediction, Working
from engine.job import Job
from engine.models.base import LanguageModel, SequenceModel, evaluating
from engine.runs.checkpoint import Checkpoint
from engine.tasks.labels.scheme import LabelScheme
from engine.tasks.labels.sequences import Encoded, Packed, encode_row, in_batches, packed
from engine.text import counted

READING_WORK = 4e10  # A batch of this many multiply-adds fills the cores, and still ends promptly.
NOT_FINE_TUNED = "This run has no labels to predict. Fine-tune one first, as in: nplm-tui run finetune-names"


class Head(nn.Module):
    """A linear layer on the last hidden state at GPT-1's extract token, which ends each sequence."""

    def __init__(self, scheme: LabelScheme, width: int, dropout: float) -> None:
        super().__init__()
        self.scheme = scheme
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(width, scheme.outputs)
        nn.init.normal_(self.linear.weight, std=0.02)
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: Tensor) -> Tensor:
        """Turn (rows, sequences of a row, C) into (rows, classes or choices), or (rows, 1) for a score."""
        # A row's sequences lose the same features, so that dropout favours no choice.
        features = features.float() * self.dropout(torch.ones_like(features[:, :1], dtype=torch.float32))
        with torch.autocast(features.device.type, enabled=False):
            if self.scheme.shape == "choice":
                return self.linear(features).squeeze(-1)  # Each choice gets one logit.
            return self.linear(features.sum(1))  # Similarity sums the states of (A, B) and (B, A).

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the task loss, L2 in the GPT-1 paper: cross-entropy, or the squared error of a score."""
        if self.scheme.classes:
            return F.cross_entropy(outputs, targets.long())
        return F.mse_loss(outputs[:, 0], targets)


def extract_features(states: Tensor, batch: Packed) -> Tensor:
    return states.flatten(0, 1)[batch.extracts]  # (rows, sequences of a row, C)


def language_loss(model: SequenceModel, states: Tensor, batch: Packed) -> Tensor:
    """Return the next-token loss, L1 in the GPT-1 paper. Most padding gets no logits, to save memory."""
    logits = model.logits(states.flatten(0, 1)[batch.predicting])
    return F.cross_entropy(logits.float(), batch.next_tokens.flatten()[batch.predicting])


def reading_tokens(model: SequenceModel) -> int:
    """Return how many tokens a batch should hold in evaluation."""
    return int(min(4096, READING_WORK / sum(parameter.numel() for parameter in model.parameters())))


def shown(row: Row) -> str:
    return " | ".join([" ".join(row.texts), *row.choices] if row.choices else row.texts)


def prediction(scheme: LabelScheme, row: Row, outputs: Tensor) -> Prediction:
    if not scheme.classes:
        return Prediction(shown(row), score=float(outputs[0]) * scheme.spread + scheme.mean, line=row.line)
    names = scheme.choice_names(len(outputs))
    probabilities = dict(zip(names, outputs.softmax(-1).tolist(), strict=True))
    return Prediction(shown(row), names[int(outputs.argmax())], probabilities, line=row.line)


@dataclass(frozen=True)
class Predictor:
    """Predicts labels, with a model that is training or with one from a checkpoint."""

    model: SequenceModel
    head: Head
    tokenizer: MarkedTokenizer
    data: DataSettings  # These say how to read a file of rows.

    @classmethod
    def stored(cls, model: LanguageModel, tokenizer: Tokenizer, checkpoint: Checkpoint) -> "Predictor":
        if not isinstance(tokenizer, MarkedTokenizer):
            raise UserError(NOT_FINE_TUNED)
        assert isinstance(model, SequenceModel)
        head = Head(LabelScheme.model_validate(checkpoint.header.extras["task"]), model.state_width(), 0.0)
        checkpoint.load_into(head, "head.")
        return cls(model, head.to(next(model.parameters()).device), tokenizer, checkpoint.header.config.data)

    def outputs(self, rows: Sequence[Encoded]) -> Tensor:
        """Run the model in fp32, so that a row's answer does not depend on the other rows of its batch."""
        grid = packed(rows, self.head.linear.weight.device)
        with evaluating(self.model), evaluating(self.head):
            states = self.model.states(grid.inputs, grid.positions)
            outputs: Tensor = self.head(extract_features(states, grid))
        return outputs.cpu()

    def typed(self, texts: Sequence[str]) -> list[Row]:
        """Turn a user's texts into rows: one row each for classifying, or else the columns of one row."""
        scheme = self.head.scheme
        if scheme.shape != "classify" and len(texts) == 1:
            texts = texts[0].split("|")
        texts = [cell_text(trimmed(clean(text)), self.data) for text in texts]
        if not texts or not all(texts):
            raise UserError("There is nothing to predict from: a text is empty.")
        return [scheme.row([text]) for text in texts] if scheme.shape == "classify" else [scheme.row(texts)]

    def predict_file(self, path: Path, values: Mapping[str, Any]) -> Job[Predicted]:
        """Label each row of a file. It is read as the run's data was, except for the settings in `values`."""
        notes: list[str] = []
        rows = read_unlabelled_rows(path, self.data, self.head.scheme.shape == "classify", notes, values)
        yield DataNotes(tuple(notes))
        return (yield from self.predict(rows))

    def predict(self, rows: Sequence[Row]) -> Job[Predicted]:
        scheme, context = self.head.scheme, self.model.context
        encoded = yield from self.encoded(rows)
        if cut := sum(row.truncated for row in encoded):
            yield DataNotes((f"Cropped {counted(cut, 'row')} to the model's context of {context} tokens.",))
        predictions: list[Prediction] = []
        for part in in_batches(encoded, reading_tokens(self.model) // 2):
            yield Working("predicting", part.start / len(rows))
            answers = zip(rows[part], self.outputs(encoded[part]), strict=True)
            predictions += (prediction(scheme, row, outputs) for row, outputs in answers)
        return Predicted(tuple(predictions))

    def encoded(self, rows: Sequence[Row]) -> Job[list[Encoded]]:
        readable = yield from self._readable(rows)
        return [
            encode_row(row, self.head.scheme.shape, self.tokenizer, self.model.context) for row in readable
        ]

    def _readable(self, rows: Sequence[Row]) -> Job[Sequence[Row]]:
        """Replace or drop the characters that the model has never seen, so that every row gets an answer."""
        inner = self.tokenizer.inner
        if not isinstance(inner, CharTokenizer):
            return rows
        known = {inner.label(token) for token in range(len(inner)) if token != inner.boundary}
        unseen = sorted({c for row in rows for text in row.texts + row.choices for c in text} - known)
        if not unseen:
            return rows
        lowered = {c: c.lower() for c in unseen if set(c.lower()) <= known}
        if lowered:
            yield DataNotes(
                (f"The model has never seen {_first_few(list(lowered))}, and reads lower case instead.",)
            )
        if dropped := [c for c in unseen if c not in lowered]:
            yield DataNotes((f"The model has never seen {_first_few(dropped)}, and reads the text without.",))
        table = {ord(c): lowered.get(c, " " if c == "\n" and " " in known else None) for c in unseen}

        def cleaned(texts: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(text.translate(table) for text in texts)

        return [Row(cleaned(row.texts), cleaned(row.choices), row.label) for row in rows]


def _first_few(characters: list[str]) -> str:
    return ", ".join(map(repr, characters[:8])) + ("…" if len(characters) > 8 else "")
