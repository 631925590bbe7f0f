"""A model's surprise at new text, measured as its validation loss is."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.config import DataSettings
from engine.config.root import ABOUT_FILES, merged, validated
from engine.data.corpus import read_source
from engine.data.dataset import unknown_share
from engine.data.marked import MarkedTokenizer
from engine.data.reading import clean
from engine.data.tokenizers import Tokenizer, Tokens
from engine.errors import UserError
from engine.events import DataNotes, TextScore, TextScores, Working
from engine.job import Job
from engine.models.base import evaluating
from engine.sampling.generate import Sampler
from engine.text import counted, shortened
from engine.training.batches import Sequences, Windows
from engine.training.language import examples_at_once


def score_texts(sampler: Sampler, texts: Sequence[str]) -> Job[TextScores]:
    """Each text is one item, its end included, or else a running text of its own."""
    tokenizer = sampler.tokenizer
    if isinstance(tokenizer, MarkedTokenizer):
        raise UserError("This model was fine-tuned on labels. To ask it about a text, use predict.")
    streams, refusals = {}, []
    for number, text in enumerate(texts):
        try:
            streams[number] = _stream(tokenizer, clean(text))
        except UserError as error:
            refusals.append(f"{shortened(text, 40)!r}: {error}")
    if not streams:
        raise UserError(refusals[0] if refusals else "There is no text to score.")

    # Items see nothing of each other, so they go through together. A running text would see the one before.
    parts = list(streams.values())
    if tokenizer.boundary is not None:
        parts = [np.concatenate([parts[0][:1], *(stream[1:] for stream in parts)])]
    losses = []
    for stream in parts:
        losses += yield from _losses(sampler, stream)
    every = np.concatenate(losses)
    each = np.split(every, np.cumsum([len(stream) - 1 for stream in streams.values()])[:-1])
    rows = [TextScore(text, None, 0) for text in texts]
    for number, own in zip(streams, each, strict=True):
        unknown = int(np.count_nonzero(streams[number] == tokenizer.unknown))
        rows[number] = TextScore(texts[number], float(own.mean()), len(own), unknown)

    notes = [f"Left out {counted(len(refusals), 'text')}, such as {first}" for first in refusals[:1]]
    if share := unknown_share(tokenizer, np.concatenate(parts)):
        notes.append(f"{share:.1%} of the words have no token of their own, which flatters the loss.")
    yield DataNotes(tuple(notes))
    return TextScores(sampler.step, float(every.mean()), tuple(rows))


def texts_in(file: Path, trained_on: DataSettings, values: Mapping[str, Any]) -> Job[list[str]]:
    """Its items, or all of it as one text. `values` are settings of [data] that say how to read it."""
    if others := [key for key in values if key not in (*ABOUT_FILES, "data.text_columns")]:
        raise UserError(f"{others[0]} would have no effect: --set only says how to read the file.")
    kind = "text" if trained_on.kind == "text" else "lines"
    plain = validated(merged({"data": {"kind": kind, "source": str(file.absolute())}}, values)).data
    found, columns = None, trained_on.text_columns
    if columns and all(isinstance(column, str) for column in columns) and not plain.text_columns:
        with suppress(UserError):  # unless it lacks the columns that the run was trained on
            found = read_source(plain.model_copy(update={"text_columns": columns}))
    texts, notes = found or read_source(plain)
    yield DataNotes(tuple(notes))
    return ["".join(texts)] if plain.kind == "text" else texts


def _stream(tokenizer: Tokenizer, text: str) -> Tokens:
    if tokenizer.boundary is not None:
        return tokenizer.encode_items([text])
    if not len(tokens := tokenizer.encode(text)):
        raise UserError("It has no tokens.")
    return np.insert(tokens, 0, tokenizer.start)


def _losses(sampler: Sampler, stream: Tokens) -> Job[list[NDArray[np.float64]]]:
    """Of every token but the first, in order."""
    model, losses = sampler.model, []
    device = str(next(model.parameters()).device)
    examples = (Sequences if model.sequential else Windows)(stream, sampler.tokenizer, model.context, device)
    size = examples_at_once(model, len(sampler.tokenizer), examples.length)
    for first in range(0, examples.size, size):
        yield Working("scoring", first / examples.size)
        batch = examples.batch(np.arange(first, min(first + size, examples.size)))
        with evaluating(model):
            losses.append(model.nats(batch.inputs, batch.targets).cpu().double().numpy())
    return losses
