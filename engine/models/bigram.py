"""The count bigram: how often does each token follow each other one?"""

import torch
from torch import Tensor, nn

from engine.config import ModelSettings
from engine.models.base import LanguageModel


class Bigram(LanguageModel):
    """No gradients: training is counting."""

    context = 1

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.smoothing = settings.smoothing
        self.counts = nn.Parameter(torch.zeros(vocab_size, vocab_size, dtype=torch.int64), False)

    def count(self, stream: Tensor) -> None:
        previous, following = stream[:-1], stream[1:]
        self.counts.index_put_((previous, following), torch.ones_like(previous), accumulate=True)

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        # The softmax of log counts is each count over its row's total.
        return (self.counts[tokens[:, -1:]] + self.smoothing).log()  # (B, 1, V)
