"""A bag of words: each position adds the mean of the embeddings so far to its own, and an MLP follows.

x      = embedding(token) + embedding(position)
x      = x + mean of x up to here
x      = x + mlp(x)
logits = output(x)

The model knows the last token, but not the order of the earlier ones. The mean is attention with all scores
equal; gpt.py learns the scores.
Shapes: B batch, T positions, C width, V vocabulary.
"""

from torch import Tensor, nn

from engine.config.model import ModelSettings
from engine.models.base import Parts, SequenceModel, View
from engine.models.positions import Positions


class BagOfWords(SequenceModel):
    def __init__(self, settings: "Settings", vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        width = settings.embedding_dim
        self.embedding = nn.Embedding(vocab_size, width)
        self.position = nn.Embedding(self.context, width)
        self.softmax = nn.Softmax(dim=-1)
        self.up = nn.Linear(width, settings.hidden_size)
        self.activation = nn.Tanh()
        self.dropout = nn.Dropout(settings.dropout)
        self.down = nn.Linear(settings.hidden_size, width)
        self.output = nn.Linear(width, vocab_size)

    def states(self, tokens: Tensor, pos_ids: Tensor | None = None, cache: None = None) -> Tensor:
        positions = Positions(tokens, pos_ids, earlier=0)
        x = self.embedding(tokens) + self.position(positions.ids)  # (B, T) -> (B, T, C)
        # The mask is 0 for the n tokens so far and -inf for the future. Softmax turns these into 1/n and 0.
        weights = self.softmax(positions.mask)  # (B, 1, T, T)
        x = x + weights[:, 0] @ x
        return x + self.down(self.dropout(self.activation(self.up(x))))

    def logits(self, states: Tensor) -> Tensor:
        return self.output(states)  # (B, T, C) -> (B, T, V)

    def initialise(self, tokens_are_words: bool) -> None:
        nn.init.normal_(self.output.weight, std=0.01)  # Every token starts out equally likely.
        nn.init.zeros_(self.output.bias)

    def parts(self) -> Parts:
        return Parts(self.embedding, self.position, body=[self.up, self.down], outputs=[self.output])

    def views(self) -> list[View]:
        return [
            View("hidden tanh", [self.activation], "tanh"),
            View("equal attention", [self.softmax], "attention"),
        ]

    def extra_floats(self, length: int) -> int:
        return 6 * length  # The mask and the weights are (T, T) matrices.


class Settings(ModelSettings):
    name = "A bag of words"
    about = "a bag of words, the mean of the context's embeddings"
