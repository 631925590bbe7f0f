"""Cutting a stream of tokens into batches, and packing short sequences into rows with little padding."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from engine.data.tokens.base import Tokenizer, Tokens
from engine.models.base import LanguageModel
from engine.runtime.choice import Runtime
from engine.tasks.batch_sampler import BatchSampler, Indices

IGNORED = -100  # A target of this value has no loss. It is cross_entropy's default ignore_index.
CHUNK_TOKENS = 32_768  # Windows are cut for about this many tokens at once.
COUNTING_TOKENS = 1 << 24  # An n-gram model counts this many tokens at once.
MERGING_COPIES, BYTES_PER_KEY = 6, 8  # Merging new counts into its table takes several times its size.
# If there may be over FEW_NGRAMS n-grams, the tables' size is first estimated from SURVEYED_TOKENS tokens.
FEW_NGRAMS, SURVEYED_TOKENS = 20_000_000, 16_000_000
HASH_MULTIPLIER, SAMPLED_ONE_IN = np.uint64(0x9E3779B97F4A7C15), 256


@dataclass(slots=True)
class Batch:
    inputs: Tensor  # (B, T)
    targets: Tensor  # (B, 1) for a fixed-window model such as the MLP, (B, T) for a GPT or an RNN
    positions: Tensor | None
    count: int  # The batch's loss is the mean over this many targets.

    @property
    def packing(self) -> tuple[Tensor, ...]:
        """The positions, as a second argument for the model, if a row holds several sequences."""
        return () if self.positions is None else (self.positions,)


class Examples(ABC):
    """One split of the data, cut into numbered examples. Each target belongs to exactly one example."""

    size: int
    length = 1  # No example has more targets than this.

    def __init__(self, stream: Tokens, tokenizer: Tokenizer, context: int, device: str) -> None:
        self.stream = stream
        self.targets = len(stream) - 1
        self._tokenizer = tokenizer
        self._context = context
        self._device = device

    @abstractmethod
    def batch(self, indices: Indices) -> Batch: ...

    def get_batch(self, sampler: BatchSampler, step: int, batch_size: int, part: slice) -> Batch:
        """Return the slice `part` of this step's batch, which is one micro-batch."""
        return self.batch(sampler.step(step, batch_size)[part])

    def _tensor(self, values: Tokens) -> Tensor:
        # CUDA has read the array when `to` returns. MPS would read it later, after it has been freed.
        tensor = torch.from_numpy(values.astype(np.int64, copy=False))
        return tensor.to(self._device, non_blocking=self._device.startswith("cuda"))


class Windows(Examples):
    """Examples for a model with a fixed window, such as the MLP: the tokens just before each target."""

    def __init__(self, stream: Tokens, tokenizer: Tokenizer, context: int, device: str) -> None:
        super().__init__(stream, tokenizer, context, device)
        self.size = self.targets
        self._chunk_key: object = None
        self._chunk: list[Batch] = []

    def batch(self, indices: Indices) -> Batch:
        places = indices[:, None] + np.arange(1 - self._context, 1)
        inputs = np.where(places < 0, self._tokenizer.start, self.stream[places.clip(min=0)])
        self._hide_earlier_items(inputs)
        return Batch(self._tensor(inputs), self._tensor(self.stream[indices + 1, None]), None, len(indices))

    def get_batch(self, sampler: BatchSampler, step: int, batch_size: int, part: slice) -> Batch:
        """Cut the windows of several steps at once and keep them, which is much faster."""
        steps = max(1, CHUNK_TOKENS // (batch_size * self._context))
        number, row = divmod(step, steps)
        if self._chunk_key != (number, batch_size, part):
            indices = sampler.steps(range(number * steps, (number + 1) * steps), batch_size)[:, part]
            whole, each = self.batch(indices.ravel()), indices.shape[1]
            pairs = zip(torch.split(whole.inputs, each), torch.split(whole.targets, each), strict=True)
            self._chunk = [Batch(inputs, targets, None, each) for inputs, targets in pairs]
            self._chunk_key = (number, batch_size, part)
        return self._chunk[row]

    def in_order(self) -> Iterator[Tensor]:
        """Yield every window with its target, in chunks of shape (N, context + 1), for a model to count."""
        context, each = self._context, max(1, COUNTING_TOKENS // self._context)
        for first in range(0, self.size, each):
            before = np.full(max(0, context - 1 - first), self._tokenizer.start, self.stream.dtype)
            tokens = np.append(before, self.stream[max(0, first + 1 - context) : first + each + 1])
            columns = [tokens[n : len(tokens) - context + n] for n in range(context + 1)]
            rows = np.stack(columns).T
            self._hide_earlier_items(rows[:, :-1])
            yield self._tensor(rows)

    def count_into(self, model: LanguageModel, runtime: Runtime, order_key: str) -> None:
        """Have a model count every window. `order_key` is the setting to lower if its tables will not fit."""
        advice = f"Lower {order_key}, or set data.limit."
        if (self._context + 1) * min(self.size, SURVEYED_TOKENS) > FEW_NGRAMS:
            for order, ngrams in enumerate(accumulate(self.distinct_ngrams(SURVEYED_TOKENS)), 1):
                needed = ngrams * BYTES_PER_KEY * (2 + MERGING_COPIES)  # The 2 is for keys and counts.
                runtime.require_memory(needed, f"Counting up to order {order}", advice)
        for rows in self.in_order():
            growth = sum(table.nbytes for table in model.buffers()) * MERGING_COPIES
            runtime.require_memory(growth, "Counting further", advice)
            model.count(rows[:, :-1], rows[:, -1])

    def distinct_ngrams(self, most_tokens: int) -> Iterator[int]:
        """Estimate how many different n-grams there are, for n = 1, 2, ... up to a window with its target.

        Each n-gram is hashed, and only those whose hash falls in a small range are compared.
        """
        tokens = self.stream[:most_tokens].astype(np.uint64)
        boundaries = np.flatnonzero(tokens == self._tokenizer.boundary)
        hashes = np.zeros(len(tokens), np.uint64)
        for _ in range(self._context + 1):
            hashes[boundaries] = 0  # A list's item, such as a name, sees nothing of the one before it.
            hashes = (np.roll(hashes, 1) + tokens) * HASH_MULTIPLIER
            yield SAMPLED_ONE_IN * len(np.unique(hashes[hashes < 2**64 // SAMPLED_ONE_IN]))

    def _hide_earlier_items(self, windows: Tokens) -> None:
        """Replace the tokens of earlier items with padding, since an item must not see the one before it."""
        if (boundary := self._tokenizer.boundary) is not None:
            windows[np.logical_or.accumulate(windows[:, ::-1] == boundary, axis=1)[:, ::-1]] = boundary


class Sequences(Examples):
    """Examples for a GPT or an RNN: each item, or the running text, in segments that fit the context."""

    packs = False  # Each segment has a row to itself, with padding after it.

    def __init__(self, stream: Tokens, tokenizer: Tokenizer, context: int, device: str) -> None:
        super().__init__(stream, tokenizer, context, device)
        self._starts = segment_starts(stream, tokenizer, context)
        self._lengths = np.diff(self._starts, append=self.targets)
        self.size = len(self._starts)
        self.length = int(self._lengths.max())

    def batch(self, indices: Indices) -> Batch:
        starts, lengths = self._starts[indices], self._lengths[indices]
        width, within = min(self.length, rounded_up(int(lengths.max()), bits=1)), count_within(lengths)
        is_packed = self.packs and lengths.min() < width
        offsets = pack(lengths, width) if is_packed else np.arange(len(lengths)) * width
        rows = rows_for(offsets, width) if is_packed else len(lengths)
        source = np.repeat(starts, lengths) + within
        following = self._targets_at(source + 1)
        grid = packed_grid(self.stream[source], following, lengths, offsets, (rows, width))
        inputs, targets, positions = self._tensor(grid)
        return Batch(inputs, targets, positions if is_packed else None, int((following >= 0).sum()))

    def _targets_at(self, places: Indices) -> Tokens:
        return self.stream[places]

    def get_batch(self, sampler: BatchSampler, step: int, batch_size: int, part: slice) -> Batch:
        indices = sampler.step(step, batch_size)
        if self._tokenizer.boundary is not None:
            return self.batch(indices[part])
        # Running text can be cut anywhere, so each sampled segment is shifted by a random offset.
        slides = np.random.default_rng([sampler.seed, step, 1]).integers(self.length, size=batch_size)
        starts = (self._starts[indices] + slides)[part] % (self.targets - self.length + 1)
        places = self._tensor(starts)[:, None] + torch.arange(self.length + 1, device=self._device)
        rows = self._stream_on_device[places].long()
        return Batch(rows[:, :-1], rows[:, 1:], None, len(starts) * self.length)

    @cached_property
    def _stream_on_device(self) -> Tensor:
        """The whole stream is kept on the device, so a step sends only the starts of its segments."""
        stream = self.stream if self._device == "cpu" else self.stream.astype(np.int32)
        return torch.from_numpy(stream).to(self._device)


class PackedSequences(Sequences):
    """Short segments share a row, which saves padding. The model is told where each one starts."""

    packs = True


def segment_starts(stream: Tokens, tokenizer: Tokenizer, context: int) -> Indices:
    """Return where each segment starts. An item that is longer than the context has several segments."""
    firsts = [0] if tokenizer.boundary is None else np.flatnonzero(stream[:-1] == tokenizer.boundary)
    edges = np.append(firsts, len(stream) - 1)
    segments = -(-np.diff(edges) // context)
    starts: Indices = np.repeat(edges[:-1], segments) + context * count_within(segments)
    return starts


def pack(lengths: Indices, width: int) -> Indices:
    """Pack segments into rows of `width` by best-fit decreasing, and return each segment's offset."""
    offsets = np.empty(len(lengths), np.int64)
    ends_by_room: dict[int, list[int]] = {}
    rows = 0
    order = np.argsort(-lengths, kind="stable")
    for segment, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        room = min((room for room, ends in ends_by_room.items() if ends and room >= length), default=0)
        if room:
            offset = ends_by_room[room].pop()
        else:
            offset, room, rows = rows * width, width, rows + 1
        offsets[segment] = offset
        ends_by_room.setdefault(room - length, []).append(offset + length)
    return offsets


def rows_for(offsets: Indices, width: int) -> int:
    return rounded_up(int(offsets.max()) // width + 1, bits=5)


def rounded_up(size: int, bits: int) -> int:
    """Round up to a number with only `bits` significant binary digits, so that batches come in few shapes.

    torch compiles its bf16 kernels anew for each shape, which takes as long as a small model's whole step.
    """
    unit = 1 << max(0, size.bit_length() - bits)
    return -(-size // unit) * unit


def packed_grid(
    tokens: Tokens, targets: Tokens, lengths: Indices, offsets: Indices, shape: tuple[int, int]
) -> Indices:
    """Return the inputs, the targets and each token's position in its own segment, as (3, rows, width).

    `tokens` and `targets` hold the segments one after another.
    """
    positions = count_within(lengths)
    grid = np.zeros((3, *shape), np.int64)
    grid[1] = IGNORED
    grid.reshape(3, -1)[:, np.repeat(offsets, lengths) + positions] = tokens, targets, positions
    return grid


def count_within(sizes: Indices) -> Indices:
    """Number the members of each group: the sizes [2, 3] give [0, 1, 0, 1, 2]."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def balance(lengths: Indices, rows: int) -> tuple[Indices, int]:
    """Put each segment, longest first, into the emptiest row. Return their offsets and the rows' width."""
    ends, row_of, column_of = np.zeros(rows, np.int64), np.empty_like(lengths), np.empty_like(lengths)
    for segment in np.argsort(-lengths, kind="stable"):
        row = row_of[segment] = ends.argmin()
        column_of[segment] = ends[row]
        ends[row] += lengths[segment]
    width = rounded_up(int(ends.max()), bits=5)
    return row_of * width + column_of, width
