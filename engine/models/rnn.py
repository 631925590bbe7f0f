"""The plain recurrent network (Elman 1990): the state is written anew at every token.

h = tanh(W [x, h] + b)

A gradient passes through W and tanh once for each token that it goes back, so it tends to vanish or
explode on the way. The gates in gru.py and lstm.py keep it from vanishing; train.clip, from exploding.

recurrent.py has the loop over the tokens. Shapes: B batch, C numbers in the input x, H hidden units.
"""

import torch
from torch import Tensor, nn

from engine.config.fields import setting
from engine.config.model import ModelSettings
from engine.models.recurrent import Cell, Recurrent


class RNNCell(Cell):
    """The new state, from this token and the last state."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.state_size = width
        self.linear = nn.Linear(inputs + width, width)
        self.tanh = nn.Tanh()

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        return self.tanh(self.linear(torch.cat([x, h], 1)))  # (B, C + H) -> (B, H)


class RNN(Recurrent):
    cell = RNNCell


class Settings(ModelSettings):
    name = "An RNN"
    about = "carries a state from token to token"

    layers: int = setting(1, "Recurrent layers, each reading the one below.", leads=True, ge=1, le=1024)
