"""Write it yourself: cross-entropy from logits."""

import torch
from torch import Tensor, nn


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Turn each row of logits into probabilities. An example's loss is minus the natural logarithm of
    the probability of its target. Return the mean. Do without softmax and torch's own losses.

    logits (N, V), which may be large    targets (N,), each from 0 to V - 1    -> one number
    """
    # >>> the answer
    logits = logits - logits.amax(1, keepdim=True)
    log_probabilities = logits - logits.exp().sum(1, keepdim=True).log()
    return -log_probabilities[torch.arange(len(targets)), targets].mean()
    # <<<


class Net(nn.Module):
    """An MLP that trains on your loss."""

    def __init__(self, vocab_size: int, block_size: int, width: int = 16, hidden_size: int = 128) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.hidden = nn.Linear(block_size * width, hidden_size)
        self.output = nn.Linear(hidden_size, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.output(torch.tanh(self.hidden(self.embedding(tokens).flatten(1))))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(logits, targets)
