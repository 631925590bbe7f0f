"""An MLP: it reads a window of block_size tokens, and predicts the next one.

Each argument of Net after block_size becomes a setting, such as model.options.hidden_size, and the comment
beside it becomes the help text. To train on a loss of your own, add a method loss(self, logits, targets).
Shapes: B batch, T tokens of context, C numbers per token, V vocabulary.
"""

from torch import Tensor, nn


class Net(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        block_size: int,
        embedding_dim: int = 16,  # Numbers per token.
        hidden_size: int = 128,  # Hidden units.
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, embedding_dim)
        self.hidden = nn.Linear(block_size * embedding_dim, hidden_size)
        self.activation = nn.Tanh()  # try nn.ReLU(), or a second hidden layer
        self.output = nn.Linear(hidden_size, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)  # (B, T) -> (B, T, C)
        x = x.flatten(1)  # (B, T * C): the window, side by side
        h = self.activation(self.hidden(x))  # (B, hidden)
        return self.output(h)  # (B, V): logits, with no softmax
