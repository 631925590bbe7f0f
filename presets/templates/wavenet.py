"""A WaveNet: it joins a window of block_size tokens two at a time, and predicts the next one.

Each argument of Net after block_size becomes a setting, such as model.options.hidden_size, and the comment
beside it becomes the help text. To train on a loss of your own, add a method loss(self, logits, targets).
Shapes: B batch, T positions, C channels, V vocabulary.
"""

from torch import Tensor, nn
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        block_size: int,
        embedding_dim: int = 24,  # Numbers per token.
        hidden_size: int = 128,  # Units in each layer.
    ) -> None:
        super().__init__()
        depth = max(1, (block_size - 1).bit_length())  # The window is halved this many times.
        widths = [embedding_dim] + [hidden_size] * (depth - 1)
        self.embedding = nn.Embedding(vocab_size, embedding_dim)
        self.levels = nn.Sequential(*(Level(width, hidden_size) for width in widths))
        self.output = nn.Linear(hidden_size, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)  # (B, T) -> (B, T, C)
        x = self.levels(x)  # (B, 1, hidden)
        return self.output(x[:, 0])  # (B, V): logits, with no softmax


class Level(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)
        self.activation = nn.Tanh()  # the paper has a gate here: try tanh(a) * sigmoid(b)

    def forward(self, x: Tensor) -> Tensor:
        B, T, C = x.shape
        x = F.pad(x, (0, 0, T % 2, 0))  # If T is odd, the oldest position is paired with zeros.
        pairs = x.reshape(-1, 2 * C)  # (B * T / 2, 2 * C): neighbours side by side
        y = self.activation(self.norm(self.linear(pairs)))
        return y.view(B, -1, y.shape[1])  # (B, T / 2, outputs)
