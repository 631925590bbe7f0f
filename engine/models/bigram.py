"""The count bigram: how often does each token follow each other one?

P(next | previous) = count(previous, next) / count(previous, anything)

Smoothing adds a little to every count, so that no pair is impossible.
"""

import torch
from torch import Tensor, nn

from engine.config.fields import setting
from engine.config.model import ModelSettings
from engine.models.base import LanguageModel


class Bigram(LanguageModel):
    def __init__(self, settings: "Settings", vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        self.smoothing = settings.smoothing
        table = torch.zeros(vocab_size, vocab_size, dtype=torch.int64)  # (previous token, next token)
        self.counts = nn.Parameter(table, requires_grad=False)  # As a parameter, it is saved in checkpoints.

    def count(self, contexts: Tensor, targets: Tensor) -> None:
        self.counts.index_put_((contexts[:, -1], targets), torch.ones_like(targets), accumulate=True)

    def forward(self, tokens: Tensor) -> Tensor:
        counts = self.counts[tokens[:, -1]] + self.smoothing  # (batch, vocabulary)
        return counts.log()  # These are logits: softmax undoes the log, and divides by the row's total.


class Settings(ModelSettings):
    name = "A bigram table"
    about = "a table of counts"
    learns_by_gradient = False
    unused = frozenset({"block_size", "embedding_dim", "hidden_size", "dropout"})

    smoothing: float = setting(1.0, "The number added to every count.", basic=True, gt=0, le=1e9)

    @property
    def context(self) -> int:
        return 1
