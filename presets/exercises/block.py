"""Write it yourself: a transformer block."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Layer = Callable[[Tensor], Tensor]


def block(x: Tensor, norm1: Layer, attention: Layer, norm2: Layer, mlp: Layer) -> Tensor:
    """x is the residual stream. First attention adds to it, and then the MLP. Each reads a normalised copy
    of the stream as it is at that point, as in GPT-2.

    x (B, T, C)    each layer (B, T, C) -> (B, T, C)    -> (B, T, C)
    """
    # >>> the answer
    x = x + attention(norm1(x))
    return x + mlp(norm2(x))
    # <<<


class Net(nn.Module):
    """A GPT made of your blocks."""

    def __init__(self, vocab_size: int, block_size: int, width: int = 48, layers: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.position = nn.Embedding(block_size, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.position(torch.arange(tokens.shape[1], device=tokens.device))
        return self.output(self.norm(self.blocks(x)))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))

    def attention(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, -1)
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def forward(self, x: Tensor) -> Tensor:
        return block(x, self.norm1, self.attention, self.norm2, self.mlp)
