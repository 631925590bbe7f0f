"""A bag of words: each position reads the plain mean of the tokens so far, and predicts the next one.

Each argument of Net after block_size becomes a setting, such as model.options.hidden_size, and the comment
beside it becomes the help text. To train on a loss of your own, add a method loss(self, logits, targets).
Shapes: B batch, T positions, C numbers per token, V vocabulary.
"""

import torch
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        block_size: int,
        embedding_dim: int = 64,  # Numbers per token.
        hidden_size: int = 128,  # Hidden units.
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, embedding_dim)
        self.position = nn.Embedding(block_size, embedding_dim)
        self.mlp = nn.Sequential(
            nn.Linear(embedding_dim, hidden_size), nn.Tanh(), nn.Linear(hidden_size, embedding_dim)
        )
        self.output = nn.Linear(embedding_dim, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)  # (T,), and T is at most block_size
        x = self.embedding(tokens) + self.position(positions)  # (B, T) -> (B, T, C)
        x = x + x.cumsum(1) / (positions[:, None] + 1)  # Add the mean so far. Try favouring recent tokens.
        x = x + self.mlp(x)
        return self.output(x)  # (B, T, V): logits, with no softmax
