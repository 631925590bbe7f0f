"""Computes a model's loss on texts that the user gives, in the same way as its validation loss."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.config import DataSettings
from engine.data.dataset import unknown_share
from engine.data.dialogue import Dialogue
from engine.data.evaluation_files import read_texts
from engine.data.files.reading import clean
from engine.data.tokens.answering import AnsweringTokenizer, Pairs
from engine.data.tokens.marked import MarkedTokenizer
from engine.errors import UserError
from engine.events import DataNotes, TextScore, TextScores, Working
from engine.job import Job
from engine.models.base import evaluating
from engine.sampling.generate import Sampler
from engine.tasks.answers import pair_examples
from engine.tasks.batches import Examples, Sequences, Windows
from engine.tasks.next_token import examples_at_once
from engine.text import counted, shortened

LABELS_ONLY = "This model was fine-tuned on labels. To ask it about a text, use predict."
TEXTS_AT_ONCE = 10_000  # The tokens of this many texts are held in memory together.


def score_texts(sampler: Sampler, texts: Sequence[str | Dialogue], prompt: str = "") -> Job[TextScores]:
    """Score each text: a list entry (a name, say), running text, an answer to `prompt` or a chat."""
    tokenizer = sampler.tokenizer
    if isinstance(tokenizer, MarkedTokenizer):
        raise UserError(LABELS_ONLY)
    if prompt and not tokenizer.prompts:
        raise UserError(
            "Only a model trained on prompts and answers takes a prompt here. Give the whole text."
        )
    if tokenizer.prompts and not prompt and any(isinstance(text, str) for text in texts):
        example = f", such as {tokenizer.prompts[0]!r}" if tokenizer.prompts[0] else ""
        raise UserError(f"This model scores answers to a prompt. Give one{example}.")
    rows: list[TextScore] = []
    refusals, streams, nats = [], [], 0.0
    for first in range(0, len(texts), TEXTS_AT_ONCE):
        encoded = {}
        for number, text in enumerate(texts[first : first + TEXTS_AT_ONCE], first):
            rows.append(TextScore(text if isinstance(text, str) else text.shown, None, 0))
            try:
                encoded[number] = _with_targets(sampler, text, prompt)
            except UserError as error:
                refusals.append(f"{shortened(rows[number].text, 40)!r}: {error}")
        if not encoded:
            continue
        progress = first / len(texts), len(rows) / len(texts)
        losses = yield from _losses(sampler, list(encoded.values()), progress)
        joined = Pairs.joined(list(encoded.values()))
        for number, score in zip(encoded, _per_text(joined, losses, tokenizer.unknown), strict=True):
            rows[number] = TextScore(rows[number].text, *score)
        streams.append(joined.stream)
        nats += float(losses.sum())
    if not streams:
        raise UserError(refusals[0] if refusals else "There is no text to score.")

    notes = [f"Left out {counted(len(refusals), 'text')}, such as {refusals[0]}"] if refusals else []
    if share := unknown_share(tokenizer, np.concatenate(streams)):
        notes.append(f"{share:.1%} of the words have no token of their own, which flatters the loss.")
    yield DataNotes(tuple(notes))
    return TextScores(sampler.step, nats / sum(row.tokens for row in rows), tuple(rows))


def texts_in(
    file: Path, trained_on: DataSettings, values: Mapping[str, Any]
) -> Job[Sequence[str | Dialogue]]:
    """Read a file to score in the way that the run read its data. `values` override those settings."""
    if trained_on.kind == "labelled":
        raise UserError(LABELS_ONLY)
    notes: list[str] = []
    texts = read_texts(file, trained_on, values, notes)
    yield DataNotes(tuple(notes))
    return texts


def _with_targets(sampler: Sampler, text: str | Dialogue, prompt: str) -> Pairs:
    """Encode a text and mark its targets. For a model that takes no prompt, the whole text is the answer."""
    tokenizer, context = sampler.tokenizer, sampler.model.context
    if isinstance(tokenizer, AnsweringTokenizer):
        dialogue = tokenizer.pair(clean(prompt), clean(text)) if isinstance(text, str) else text
        pair = tokenizer.encode_pairs([dialogue])
        if len(pair.stream) - 1 > context:
            raise UserError(f"With its prompt, it is longer than the context of {context:,} tokens.")
        return pair
    assert isinstance(text, str)
    text = clean(text)
    if tokenizer.boundary is not None:
        stream = tokenizer.encode_items([text])  # The model was trained on a list, such as names.
    elif len(tokens := tokenizer.encode(text)):
        stream = np.insert(tokens, 0, tokenizer.start)
    else:
        raise UserError("It has no tokens.")
    return Pairs.single(stream, np.arange(len(stream)) > 0)


def _examples(sampler: Sampler, texts: list[Pairs]) -> list[Examples]:
    """Group texts for the model. List entries share one token stream, but each running text needs its own."""
    model, tokenizer = sampler.model, sampler.tokenizer
    device = str(next(model.parameters()).device)
    streams = [text.stream for text in texts]
    if tokenizer.prompts:
        return [pair_examples(Pairs.joined(texts), tokenizer, model, device, may_pack=False)]
    if tokenizer.boundary is not None:
        streams = [np.concatenate([streams[0][:1], *(stream[1:] for stream in streams)])]
    kind = Sequences if model.sequential else Windows
    return [kind(stream, tokenizer, model.context, device) for stream in streams]


def _losses(sampler: Sampler, texts: list[Pairs], progress: tuple[float, float]) -> Job[NDArray[np.float64]]:
    """Return the loss of every target. `progress` is the share of the job done before and after this call."""
    model, losses = sampler.model, []
    before, after = progress
    for examples in _examples(sampler, texts):
        size = examples_at_once(model, len(sampler.tokenizer), examples.length)
        for first in range(0, examples.size, size):
            yield Working("scoring", before + (after - before) * first / examples.size)
            batch = examples.batch(np.arange(first, min(first + size, examples.size)))
            with evaluating(model):
                losses.append(model.nats(batch.inputs, batch.targets).cpu().double().numpy())
    return np.concatenate(losses)


def _per_text(
    texts: Pairs, losses: NDArray[np.float64], unknown: int | None
) -> Iterator[tuple[float, int, int]]:
    """Yield each text's mean loss, its number of targets, and its number of unknown words."""
    counts = np.add.reduceat(texts.is_answer, texts.firsts, dtype=np.int64)
    means = np.add.reduceat(losses, np.cumsum(counts) - counts) / counts
    unknowns = np.add.reduceat(texts.stream == unknown, texts.firsts, dtype=np.int64)
    return zip(means.tolist(), counts.tolist(), unknowns.tolist(), strict=True)
