"""Write it yourself: causal attention."""

import torch
from torch import Tensor, nn


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """A score is the dot product of a query and a key, divided by the root of D. Each position makes
    weights of its scores for itself and the positions before it, and takes that mean of their values.

    q, k and v (B, T, D)    -> (B, T, D)
    """
    # >>> the answer
    T, D = q.shape[1:]
    scores = q @ k.transpose(1, 2) / D**0.5
    future = torch.ones(T, T, dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v
    # <<<


class Net(nn.Module):
    """A GPT of one block. Your attention is its only way to see any token but the last."""

    def __init__(self, vocab_size: int, block_size: int, width: int = 64) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.position = nn.Embedding(block_size, width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.output = nn.Linear(width, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.position(torch.arange(tokens.shape[1], device=tokens.device))
        x = x + attention(*self.qkv(x).chunk(3, -1))
        return self.output(x + self.mlp(x))
