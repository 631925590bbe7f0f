"""A bigram learned by gradient descent: a row of logits for each previous token.

Each argument of Net after block_size becomes a setting, such as model.options.spread, and the comment
beside it becomes the help text. To train on a loss of your own, add a method loss(self, logits, targets).
Shapes: B batch, T tokens of context, V vocabulary.
"""

from torch import Tensor, nn


class Net(nn.Module):
    def __init__(
        self,
        vocab_size: int,
        block_size: int,
        spread: float = 0.01,  # The standard deviation of the initial logits. Near 0, all tokens start equal.
    ) -> None:
        super().__init__()
        self.table = nn.Embedding(vocab_size, vocab_size)
        nn.init.normal_(self.table.weight, std=spread)

    def forward(self, tokens: Tensor) -> Tensor:
        previous = tokens[:, -1]  # (B, T) -> (B,). Try adding a second table, for the token before that.
        return self.table(previous)  # (B, V): logits, with no softmax
