"""A recurrent network reads one token at a time, and carries everything that it remembers in a hidden state.

state  = cell(embedding(token), state)        the state starts at zero; all positions share the weights
logits = output(state)

rnn.py, gru.py and lstm.py differ only in the cell.
Shapes: B batch, T positions, C numbers in an embedding, H hidden units, V vocabulary.
"""

import torch
from torch import Tensor, nn

from engine.config.model import RecurrentSettings
from engine.models.base import Cache, SequenceModel, View


class Cell(nn.Module):
    """One time step: (input, state) -> next state. The first H numbers of the state are the cell's output."""

    state_size: int
    tanh: nn.Tanh


class RnnCache(Cache):
    """During sampling, a recurrent network only needs to remember each layer's latest state."""

    def __init__(self) -> None:
        self.states: dict[int, Tensor] = {}


class Recurrent(SequenceModel):
    cell: type[Cell]  # Each subclass sets this.

    def __init__(self, settings: RecurrentSettings, vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        self.width = settings.hidden_size
        inputs = [settings.embedding_dim] + [self.width] * (settings.layers - 1)
        self.embedding = nn.Embedding(vocab_size, settings.embedding_dim)
        self.cells = nn.ModuleList(self.cell(size, self.width) for size in inputs)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(self.width, vocab_size)

    def states(self, tokens: Tensor, pos_ids: Tensor | None = None, cache: RnnCache | None = None) -> Tensor:
        last_states = cache.states if cache else {}
        x = self.embedding(tokens)  # (B, T) -> (B, T, C)
        for layer, cell in enumerate(self._cells()):  # Each layer reads the outputs of the one below.
            state = last_states.get(layer, x.new_zeros(len(x), cell.state_size))
            states = []
            for t, inputs in enumerate(x.unbind(1)):
                if pos_ids is not None:  # In a packed row, the state is reset at the start of each sequence.
                    state = state * (pos_ids[:, t, None] > 0)
                state = cell(inputs, state)
                states.append(state)
            last_states[layer] = state
            x = self.dropout(torch.stack(states, 1)[..., : self.width])  # (B, T, H)
        return x

    def logits(self, states: Tensor) -> Tensor:
        return self.output(states)  # (B, T, H) -> (B, T, V)

    # The remaining methods describe the model to the engine. See base.py.

    def state_width(self) -> int:
        return self.width

    def views(self) -> list[View]:
        return [View(f"layer {n} tanh", [cell.tanh], "tanh") for n, cell in enumerate(self._cells())]

    def new_cache(self) -> RnnCache:
        return RnnCache()

    def _cells(self) -> list[Cell]:  # This tells the type checker what self.cells holds.
        return [cell for cell in self.cells if isinstance(cell, Cell)]
