"""Fitting sequences of many lengths into a grid with little padding."""

import numpy as np

from engine.data.tokens.base import Tokens
from engine.tasks.batch_sampler import Indices

IGNORED = -100  # a target that is only padding; cross_entropy's default


def pack(lengths: Indices, width: int) -> Indices:
    """Each segment's offset in rows of `width`: longest first, into the fullest row that has room."""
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
    """To that many leading binary digits, so that batches come in few shapes.

    torch compiles its bf16 kernels anew for each shape, which takes as long as a small model's whole step.
    """
    unit = 1 << max(0, size.bit_length() - bits)
    return -(-size // unit) * unit


def packed_grid(
    tokens: Tokens, targets: Tokens, lengths: Indices, offsets: Indices, shape: tuple[int, int]
) -> Indices:
    """(3, rows, width): inputs, targets, and each token's position in its own segment.

    `tokens` and `targets` hold the segments one after another.
    """
    positions = count_within(lengths)
    grid = np.zeros((3, *shape), np.int64)
    grid[1] = IGNORED
    grid.reshape(3, -1)[:, np.repeat(offsets, lengths) + positions] = tokens, targets, positions
    return grid


def count_within(sizes: Indices) -> Indices:
    """[2, 3] -> [0, 1, 0, 1, 2]"""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def balance(lengths: Indices, rows: int) -> tuple[Indices, int]:
    """Each segment's offset, and the width of the rows: longest first, into the emptiest row."""
    ends, row_of, column_of = np.zeros(rows, np.int64), np.empty_like(lengths), np.empty_like(lengths)
    for segment in np.argsort(-lengths, kind="stable"):
        row = row_of[segment] = ends.argmin()
        column_of[segment] = ends[row]
        ends[row] += lengths[segment]
    width = rounded_up(int(ends.max()), bits=5)
    return row_of * width + column_of, width
