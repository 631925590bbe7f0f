"""Rows of a table as token sequences, in the GPT-1 paper's four input formats, here called shapes.

classify    start text extract
entail      start premise delimiter hypothesis extract
similarity  start A delimiter B extract, and start B delimiter A extract
choice      start context delimiter answer extract, for each answer
Start, delimiter and extract are special tokens. The classifier reads the hidden state at extract.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from engine.config import Config
from engine.data.dataset import require_known_words
from engine.data.labelled import LabelledCorpus, Row
from engine.data.tokens.marked import MarkedTokenizer
from engine.errors import UserError
from engine.events import Working
from engine.factory import require_states
from engine.job import Job
from engine.tasks.batch_sampler import Indices
from engine.tasks.batches import IGNORED, pack, packed_grid, rounded_up, rows_for
from engine.text import counted

SHORTEST_CONTEXT = 5  # This holds the three special tokens, and one token of each text.
# Grid widths to try, in units of the longest sequence. A wider grid packs tighter, but attention costs more.
WIDTHS = (1, 1.25, 1.5, 1.75, 2, 2.25, 2.5, 3)
TIGHT = 1.06  # Stop trying widths once the grid is at most this many times the size of its tokens.
WIDEST = 1024  # In a wider row, attention would take far more memory than packing saves.
ROWS_PER_YIELD = 1000


@dataclass(frozen=True, slots=True)
class Encoded:
    sequences: list[list[int]]  # These are all the token sequences of one row of the table.
    truncated: bool

    @property
    def tokens(self) -> int:
        return sum(map(len, self.sequences))


@dataclass(slots=True)
class Packed:
    """Several sequences share a row of the grid, and `positions` keeps them from seeing each other."""

    inputs: Tensor  # (B, T)
    positions: Tensor  # (B, T)
    next_tokens: Tensor  # (B, T). Padding and extract tokens have the target IGNORED.
    predicting: Tensor  # These places in the flattened grid get logits. Nearly all have a next token.
    extracts: Tensor  # (table rows, sequences of each). The extract tokens' places in the flattened grid.


def encode_row(row: Row, shape: str, tokenizer: MarkedTokenizer, context: int) -> Encoded:
    if context < SHORTEST_CONTEXT:
        raise UserError(f"A labelled task needs a context (model.block_size) of {SHORTEST_CONTEXT} or more.")
    texts = [" ".join(row.texts)] if shape in ("classify", "choice") else row.texts
    first, *others = (tokenizer.encode(text).tolist() for text in (*texts, *row.choices))
    if not others:
        return Encoded(
            [[tokenizer.start, *first[: context - 2], tokenizer.extract]], len(first) > context - 2
        )
    # The longer side is cut first, and every choice sees the same context.
    room, longest = context - 3, max(map(len, others))
    kept = min(len(first), max(room // 2, room - longest))
    left = first[len(first) - kept :] if shape == "choice" else first[:kept]
    pairs = [(left, other[: room - kept]) for other in others]
    if shape == "similarity":
        half = room // 2  # An odd token left over would make the answer depend on the order.
        a, b = first[: max(half, room - longest)], others[0][: max(half, room - len(first))]
        pairs = [(a, b), (b, a)]
    sequences = [[tokenizer.start, *a, tokenizer.delimiter, *b, tokenizer.extract] for a, b in pairs]
    return Encoded(sequences, len(first) + longest > room)


def packed(rows: Sequence[Encoded], device: str | torch.device) -> Packed:
    sequences = [sequence for row in rows for sequence in row.sequences]
    lengths = np.array([len(sequence) for sequence in sequences])
    width, offsets = _tightest_packing(lengths)
    tokens = np.concatenate(sequences)
    following = np.concatenate([[*sequence[1:], IGNORED] for sequence in sequences])
    grid = packed_grid(tokens, following, lengths, offsets, (rows_for(offsets, width), width))
    inputs, next_tokens, positions = torch.from_numpy(grid).to(device)
    extracts = torch.from_numpy(offsets + lengths - 1).view(len(rows), -1).to(device)
    wanted = rounded_up(int((lengths - 1).sum()), bits=6)
    predicting = torch.from_numpy(np.argsort(grid[1].ravel() == IGNORED, kind="stable")[:wanted]).to(device)
    return Packed(inputs, positions, next_tokens, predicting, extracts)


def _tightest_packing(lengths: Indices) -> tuple[int, Indices]:
    tried: list[tuple[int, int, Indices]] = []
    for factor in WIDTHS:
        width = int(min(rounded_up(int(factor * lengths.max()), bits=3), lengths.sum()))
        if tried and width > WIDEST:
            break
        offsets = pack(lengths, width)
        tried.append((rows_for(offsets, width) * width, width, offsets))
        if tried[-1][0] <= TIGHT * lengths.sum():
            break
    _, width, offsets = min(tried, key=lambda attempt: attempt[0])
    return width, offsets


def in_batches(rows: Sequence[Encoded], tokens: int) -> Iterator[slice]:
    """Yield slices of consecutive rows, each with about `tokens` tokens."""
    first = held = 0
    for number, row in enumerate(rows, 1):
        held += row.tokens
        if held >= tokens or number == len(rows):
            yield slice(first, number)
            first, held = number, 0


def encode_table(
    config: Config, corpus: LabelledCorpus, tokenizer: MarkedTokenizer
) -> Job[tuple[dict[str, list[Encoded]], list[str]]]:
    """Return each split's rows as tokens, and a note if any were truncated."""
    assert config.finetune
    require_states(config.model, len(tokenizer))
    shape, context = config.finetune.task, config.model.block_size
    splits: dict[str, list[Encoded]] = {split: [] for split in corpus.splits}
    for split, rows in corpus.splits.items():
        for number, row in enumerate(rows):
            if number % ROWS_PER_YIELD == 0:
                yield Working(f"tokenizing {split}", number / len(rows))
            splits[split].append(encode_row(row, shape, tokenizer, context))
    some = {
        split: [token for row in rows[:1000] for token in row.sequences[0]] for split, rows in splits.items()
    }
    require_known_words(config, tokenizer, {split: np.array(tokens) for split, tokens in some.items()})
    cut = sum(row.truncated for rows in splits.values() for row in rows)
    note = (
        f"Truncated {counted(cut, 'row')} to the context of {context} tokens; each keeps its extract token."
    )
    return splits, [note] if cut else []
