"""A plain RNN: it reads a token at a time, and predicts the next one after each.

Each argument of Net after block_size becomes a setting, such as model.options.hidden_size, and the comment
beside it becomes the help text. To train on a loss of your own, add a method loss(self, logits, targets).
Shapes: B batch, T positions, C numbers per token, H hidden units, V vocabulary.
"""

import torch
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        block_size: int,
        embedding_dim: int = 32,  # Numbers per token.
        hidden_size: int = 128,  # Numbers in the state.
    ) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.embedding = nn.Embedding(vocab_size, embedding_dim)
        self.linear = nn.Linear(embedding_dim + hidden_size, hidden_size)
        self.tanh = nn.Tanh()
        self.output = nn.Linear(hidden_size, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        embedded = self.embedding(tokens)  # (B, T) -> (B, T, C), and T is at most block_size
        h = embedded.new_zeros(len(tokens), self.hidden_size)  # (B, H): the hidden state
        states = []
        for x in embedded.unbind(1):  # (B, C)
            h = self.tanh(self.linear(torch.cat([x, h], 1)))  # try keeping a share of the old h
            states.append(h)
        return self.output(torch.stack(states, 1))  # (B, T, V): logits, with no softmax
