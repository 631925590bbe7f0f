"""A GPT: each position attends to those before it, and predicts the next token.

Each argument of Net after block_size becomes a setting, such as model.options.width, and the comment beside
it becomes the help text. To train on a loss of your own, add a method loss(self, logits, targets).
Shapes: B batch, T positions, C width, H heads, D = C / H, V vocabulary.
"""

import torch
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        block_size: int,
        width: int = 64,  # The width of the residual stream. It must be a multiple of heads.
        layers: int = 2,  # Transformer blocks.
        heads: int = 4,  # Attention heads in each block.
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.position = nn.Embedding(block_size, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)  # (T,), and T is at most block_size
        x = self.embedding(tokens) + self.position(positions)  # (B, T) -> (B, T, C)
        return self.output(self.norm(self.blocks(x)))  # (B, T, V): logits, with no softmax


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))  # Positions exchange information.
        return x + self.mlp(self.norm2(x))  # Each position is processed alone.


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)  # One layer computes q, k and v.
        self.softmax = nn.Softmax(dim=-1)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        B, T, C = x.shape
        H, D = self.heads, C // self.heads
        q, k, v = (each.view(B, T, H, D).transpose(1, 2) for each in self.qkv(x).chunk(3, 2))  # (B, H, T, D)
        scores = q @ k.transpose(2, 3) / D**0.5  # (B, H, T, T): each query's dot product with each key
        future = torch.ones(T, T, dtype=torch.bool, device=x.device).triu(1)
        scores = scores.masked_fill(future, -torch.inf)  # This is the causal mask. Try it without this line.
        weights = self.softmax(scores)
        y = weights @ v  # (B, H, T, D): a weighted mean of the values
        return self.out(y.transpose(1, 2).reshape(B, T, C))
