"""Bengio et al.'s mixture: a network and an n-gram table make different mistakes, so their mean beats both.

P(next) = (1 - share) * P_network(next) + share * P_counts(next)

The network trains alone. On text that the table has counted, the table is always right, and a mixture would
leave the network nothing to learn.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from engine.models.base import Cache, LanguageModel
from engine.models.ngram import NGram


class Mixture(LanguageModel):
    """It reads what its network reads. `padding` is the token that stands before a text."""

    def __init__(self, network: LanguageModel, counts: NGram, share: float, padding: int) -> None:
        super().__init__(network.settings, counts.vocab_size)
        self.network, self.counts, self.share, self.padding = network, counts, share, padding
        self.sequential = network.sequential

    def forward(self, tokens: Tensor, *packing: Tensor) -> Tensor:
        logits = self.network(tokens, *packing).float()
        counted = self.counts(self._windows(tokens, *packing)).view_as(logits)
        return mixed(logits.log_softmax(-1), counted, self.share)

    def next_logits(self, tokens: Tensor, padding: int, cache: Cache | None = None) -> Tensor:
        logits = self.network.next_logits(tokens, padding, cache).float()
        return mixed(logits.log_softmax(-1), self.counts.next_logits(tokens, padding), self.share)

    def new_cache(self) -> Cache | None:
        return self.network.new_cache()

    def nats(self, tokens: Tensor, targets: Tensor, *packing: Tensor) -> Tensor:
        network, counts = self.nats_of_each(tokens, targets, *packing)
        return -mixed(-network, -counts, self.share)

    def nats_of_each(self, tokens: Tensor, targets: Tensor, *packing: Tensor) -> tuple[Tensor, Tensor]:
        """The network's, and the table's."""
        is_real = targets.flatten() >= 0
        counted = self.counts.nats(self._windows(tokens, *packing)[is_real], targets.flatten()[is_real])
        return self.network.nats(tokens, targets, *packing), counted

    def _windows(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        """For each of the network's predictions, the last tokens before it: (N, the table's context)."""
        width = self.counts.context
        if not self.sequential:
            return tokens[:, -width:]
        padded = F.pad(tokens, (width - 1, 0), value=self.padding)
        windows = torch.stack([padded[:, n : n + tokens.shape[1]] for n in range(width)], -1)  # (B, T, width)
        if positions is not None:  # a row holds several items, and none sees the one before it
            ages = torch.arange(width - 1, -1, -1, device=tokens.device)
            windows = windows.masked_fill(ages > positions[..., None], self.padding)
        return windows.flatten(0, 1)


def mixed(network: Tensor, counts: Tensor, share: float) -> Tensor:
    """All three are logarithms of probabilities."""
    return torch.logaddexp(network + math.log(1 - share), counts + math.log(share))
