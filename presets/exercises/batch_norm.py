"""Write it yourself: batch norm."""

import torch
from torch import Tensor, nn


def batch_norm(x: Tensor, gain: Tensor, shift: Tensor, eps: float) -> Tensor:
    """Give each unit a mean of 0 and a variance of 1 over the batch. Add eps to the variance before you
    divide by its root. Then multiply by the gain, and add the shift.

    x (B, H)    gain (H,)    shift (H,)    -> (B, H)
    """
    # >>> the answer
    centred = x - x.mean(0)
    return gain * centred / (centred.square().mean(0) + eps).sqrt() + shift
    # <<<


class Net(nn.Module):
    """An MLP whose first layer starts ten times too large. Your norm makes that harmless."""

    mean: Tensor
    variance: Tensor

    def __init__(self, vocab_size: int, block_size: int, width: int = 16, hidden_size: int = 128) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.hidden = nn.Linear(block_size * width, hidden_size, bias=False)
        nn.init.normal_(self.hidden.weight, std=10 / self.hidden.in_features**0.5)
        self.gain = nn.Parameter(torch.ones(hidden_size))
        self.shift = nn.Parameter(torch.zeros(hidden_size))
        self.register_buffer("mean", torch.zeros(hidden_size))
        self.register_buffer("variance", torch.ones(hidden_size))
        self.activation = nn.Tanh()
        self.output = nn.Linear(hidden_size, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.hidden(self.embedding(tokens).flatten(1))
        if self.training:
            self.mean.lerp_(x.detach().float().mean(0), 0.1)
            self.variance.lerp_(x.detach().float().var(0), 0.1)
            x = batch_norm(x, self.gain, self.shift, 1e-5)
        else:  # a sample has no batch around it, so it gets the statistics of recent ones
            x = nn.functional.batch_norm(x, self.mean, self.variance, self.gain, self.shift)
        return self.output(self.activation(x))
