"""Long short-term memory (Hochreiter and Schmidhuber 1997): an RNN with a cell state c beside its output h.

f, i, o   = sigmoid(W [x, h] + b)         the forget, input and output gates, each from 0 to 1
candidate = tanh(U [x, h] + d)
c         = f * c + i * candidate
h         = o * tanh(c)

No weight matrix lies between one c and the next, so gradients flow back as far as the forget gate allows.
Gers et al. added that gate in 2000.

recurrent.py has the loop over the tokens. Shapes: B batch, C numbers in the input x, H hidden units.
"""

import torch
from torch import Tensor, nn

from engine.config.model import RecurrentSettings
from engine.models.recurrent import Cell, Recurrent


class LSTMCell(Cell):
    """The LSTM cell computes the new output h and cell state c, and returns them concatenated."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.state_size = 2 * width  # The state holds both h and c.
        self.gates = nn.Linear(inputs + width, 3 * width)  # One layer computes all three gates.
        self.candidate = nn.Linear(inputs + width, width)
        self.tanh = nn.Tanh()

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        h, c = state.chunk(2, 1)
        both = torch.cat([x, h], 1)  # (B, C + H)
        forget_gate, input_gate, output_gate = self.gates(both).sigmoid().chunk(3, 1)  # each (B, H)
        c = forget_gate * c + input_gate * self.tanh(self.candidate(both))
        h = output_gate * self.tanh(c)
        return torch.cat([h, c], 1)


class LSTM(Recurrent):
    cell = LSTMCell


class Settings(RecurrentSettings):
    name = "An LSTM"
    about = "an RNN with a gated memory beside its state"
