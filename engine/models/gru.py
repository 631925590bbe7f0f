"""The gated recurrent unit (Cho et al. 2014): an RNN that can leave its state as it is.

reset, update = sigmoid(W [x, h] + b)             gates: a number from 0 to 1 for each unit
candidate     = tanh(U [x, reset * h] + d)        what a plain RNN would write
h             = (1 - update) * h + update * candidate

Where `update` is near 0, a unit keeps its value, and a gradient passes back through it unchanged.
The paper and torch's nn.GRU swap `update` and `1 - update`, which does not change what the model can learn.

recurrent.py has the loop over the tokens. Shapes: B batch, C numbers in the input x, H hidden units.
"""

import torch
from torch import Tensor, nn

from engine.config.model import RecurrentSettings
from engine.models.recurrent import Cell, Recurrent


class GRUCell(Cell):
    """The GRU cell moves the hidden state towards a candidate, as far as the update gate says."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.state_size = width
        self.gates = nn.Linear(inputs + width, 2 * width)  # One layer computes both gates.
        self.candidate = nn.Linear(inputs + width, width)
        self.tanh = nn.Tanh()

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        reset, update = self.gates(torch.cat([x, h], 1)).sigmoid().chunk(2, 1)  # (B, C + H) -> each (B, H)
        candidate = self.tanh(self.candidate(torch.cat([x, reset * h], 1)))
        return h + update * (candidate - h)


class GRU(Recurrent):
    cell = GRUCell


class Settings(RecurrentSettings):
    name = "A GRU"
    about = "an RNN with gates that keep or replace its state"
