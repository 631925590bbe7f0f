"""Write it yourself: the MLP's forward pass."""

import torch
from torch import Tensor, nn


def forward(tokens: Tensor, table: Tensor, W1: Tensor, b1: Tensor, W2: Tensor, b2: Tensor) -> Tensor:
    """Look each token up in the table, and lay a window's embeddings side by side.
    Then comes a hidden layer with tanh, and a linear layer that gives the logits.

    tokens (B, T)    table (V, C)    W1 (T * C, H)    b1 (H,)    W2 (H, V)    b2 (V,)    -> (B, V)
    """
    # >>> the answer
    x = table[tokens].flatten(1)
    h = torch.tanh(x @ W1 + b1)
    return h @ W2 + b2
    # <<<


class Net(nn.Module):
    """It holds the weights, and trains with your function."""

    def __init__(self, vocab_size: int, block_size: int, width: int = 16, hidden_size: int = 128) -> None:
        super().__init__()
        inputs = block_size * width
        self.table = nn.Embedding(vocab_size, width)
        self.W1 = nn.Parameter(torch.randn(inputs, hidden_size) / inputs**0.5)
        self.b1 = nn.Parameter(torch.zeros(hidden_size))
        self.W2 = nn.Parameter(0.01 * torch.randn(hidden_size, vocab_size))
        self.b2 = nn.Parameter(torch.zeros(vocab_size))

    def forward(self, tokens: Tensor) -> Tensor:
        return forward(tokens, self.table.weight, self.W1, self.b1, self.W2, self.b2)
