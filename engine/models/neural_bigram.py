"""The bigram model, learned by gradient descent: a table with a row of logits for each previous token.

Training converges to the log-probabilities that bigram.py gets by counting. Weight decay acts as smoothing,
since a row of zeros makes every token equally likely.
"""

from torch import Tensor, nn

from engine.config.model import ModelSettings
from engine.models.base import LanguageModel


class NeuralBigram(LanguageModel):
    def __init__(self, settings: "Settings", vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        self.embedding = nn.Embedding(vocab_size, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens[:, -1])  # (B, V). A lookup equals a one-hot vector times the table.

    def initialise(self, tokens_are_words: bool) -> None:
        nn.init.zeros_(self.embedding.weight)


class Settings(ModelSettings):
    name = "A neural bigram"
    about = "the bigram's table, learned by gradient descent"
    unused = frozenset({"block_size", "embedding_dim", "hidden_size", "dropout"})

    @property
    def context(self) -> int:
        return 1
