"""Long short-term memory (Hochreiter and Schmidhuber 1997): an RNN with a memory c beside its output h.

keep, write, show = sigmoid(W [x, h] + b)         the forget, input and output gates, each from 0 to 1
candidate         = tanh(U [x, h] + d)
c                 = keep * c + write * candidate
h                 = show * tanh(c)

No matrix stands between one c and the next, so a gradient goes back as far as `keep` lets it. That gate
was added by Gers et al. in 2000.

recurrent.py has the loop over the tokens. Shapes: B batch, C numbers in the input x, H hidden units.
"""

import torch
from torch import Tensor, nn

from engine.config.fields import setting
from engine.config.model import ModelSettings
from engine.models.recurrent import Cell, Recurrent


class LSTMCell(Cell):
    """The new output h and memory c, side by side."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.state_size = 2 * width  # h and c, side by side
        self.gates = nn.Linear(inputs + width, 3 * width)  # three layers in one
        self.candidate = nn.Linear(inputs + width, width)
        self.tanh = nn.Tanh()

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        h, c = state.chunk(2, 1)
        both = torch.cat([x, h], 1)  # (B, C + H)
        keep, write, show = self.gates(both).sigmoid().chunk(3, 1)  # each (B, H)
        c = keep * c + write * self.tanh(self.candidate(both))
        h = show * self.tanh(c)
        return torch.cat([h, c], 1)


class LSTM(Recurrent):
    cell = LSTMCell


class Settings(ModelSettings):
    name = "An LSTM"
    about = "an RNN with a gated memory beside its state"

    layers: int = setting(1, "Recurrent layers, each reading the one below.", leads=True, ge=1, le=1024)
