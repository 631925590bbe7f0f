"""The plain recurrent network (Elman 1990): the whole hidden state is rewritten at every token.

h = tanh(W [x, h] + b)

In backpropagation through time, the gradient passes through W and tanh once per token, so it tends to vanish
or explode. The gates in gru.py and lstm.py keep it from vanishing, and train.clip keeps it from exploding.

recurrent.py has the loop over the tokens. Shapes: B batch, C numbers in the input x, H hidden units.
"""

import torch
from torch import Tensor, nn

from engine.config.model import RecurrentSettings
from engine.models.recurrent import Cell, Recurrent


class RNNCell(Cell):
    """The RNN cell computes the new hidden state from this token and the previous state."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.state_size = width
        self.linear = nn.Linear(inputs + width, width)
        self.tanh = nn.Tanh()

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        return self.tanh(self.linear(torch.cat([x, h], 1)))  # (B, C + H) -> (B, H)


class RNN(Recurrent):
    cell = RNNCell


class Settings(RecurrentSettings):
    name = "An RNN"
    about = "carries a hidden state from token to token"
