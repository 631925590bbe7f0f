"""A recurrent network reads a token at a time, and carries all that it knows in a state.

state  = cell(embedding(token), state)        from zeros, with the same weights at every position
logits = output(state)

rnn.py, gru.py and lstm.py differ only in the cell.
Shapes: B batch, T positions, C numbers in an embedding, H hidden units, V vocabulary.
"""

from typing import Protocol, cast

import torch
from torch import Tensor, nn

from engine.config import ModelSettings
from engine.models.base import Cache, SequenceModel, View


class Cell(nn.Module):
    """One step: (B, C) and the state -> the next state. The first H numbers of that are its output."""

    state_size: int
    tanh: nn.Tanh


class StateCache(Cache):
    """While sampling, each layer's state is all that there is to remember."""

    def __init__(self) -> None:
        self.states: dict[int, Tensor] = {}


class Stacked(Protocol):
    layers: int


class Recurrent(SequenceModel):
    cell: type[Cell]  # which each family names

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        self.width = settings.hidden_size
        inputs = [settings.embedding_dim] + [self.width] * (cast(Stacked, settings).layers - 1)
        self.embedding = nn.Embedding(vocab_size, settings.embedding_dim)
        self.cells = nn.ModuleList(self.cell(size, self.width) for size in inputs)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(self.width, vocab_size)

    def states(
        self, tokens: Tensor, positions: Tensor | None = None, cache: StateCache | None = None
    ) -> Tensor:
        last = cache.states if cache else {}
        x = self.embedding(tokens)  # (B, T) -> (B, T, C)
        for layer, cell in enumerate(self._cells()):  # each reads the outputs of the one below
            state, states = last.get(layer, x.new_zeros(len(x), cell.state_size)), []
            for t, inputs in enumerate(x.unbind(1)):
                if positions is not None:  # a row holds several items, and each starts from zeros
                    state = state * (positions[:, t, None] > 0)
                state = cell(inputs, state)
                states.append(state)
            last[layer] = state
            x = self.dropout(torch.stack(states, 1)[..., : self.width])  # (B, T, H)
        return x

    def logits(self, states: Tensor) -> Tensor:
        return self.output(states)  # (B, T, H) -> (B, T, V)

    # The rest of this class answers the engine's questions. See base.py.

    def state_width(self) -> int:
        return self.width

    def views(self) -> list[View]:
        cells = enumerate(self._cells())
        return [View(f"layer {n} tanh", [cell.tanh], "tanh") for n, cell in cells]

    def new_cache(self) -> StateCache:
        return StateCache()

    def _cells(self) -> list[Cell]:  # for the type checker
        return [cell for cell in self.cells if isinstance(cell, Cell)]
