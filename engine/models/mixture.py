"""Bengio et al.'s mixture: a network and an n-gram table make different mistakes, so their mean beats both.

P(next) = (1 - share) * P_network(next) + share * P_counts(next)

The network is trained alone. The table has memorised the training data, so training the mixture would leave
the network nothing to learn.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from engine.config.train import MixtureSettings
from engine.models.base import Cache, LanguageModel, Parts
from engine.models.ngram import NGram, Settings


class MixtureNGram(NGram):
    """The n-gram table of a mixture. Its mixing weight, `share`, is a buffer, so checkpoints store it."""

    share: Tensor

    def __init__(self, mixture: MixtureSettings, vocab_size: int) -> None:
        super().__init__(Settings(type="ngram", order=mixture.order, discount=mixture.discount), vocab_size)
        self.register_buffer("share", torch.tensor(mixture.share or 0.5))

    def fit_share(self, network: Tensor, table: Tensor) -> None:
        """Pick the best share from 1% to 99%, given both models' log-probabilities of held-out tokens."""
        shares = torch.arange(1, 100, device=table.device)[:, None] / 100
        likelihoods = mixed(network, table, shares).sum(1)
        self.share.copy_(shares[likelihoods.argmax(), 0])


class Mixture(LanguageModel):
    """A network mixed with an n-gram table. `padding` is the token that fills up a short context."""

    def __init__(self, network: LanguageModel, counts: MixtureNGram, padding: int) -> None:
        super().__init__(network.settings, counts.vocab_size)
        self.network, self.counts, self.padding = network, counts, padding
        self.sequential = network.sequential

    def forward(self, tokens: Tensor, *packing: Tensor) -> Tensor:  # `packing` is an optional `pos_ids`.
        logits = self.network(tokens, *packing)
        return self.blended(logits.flatten(0, -2), self._windows(tokens, *packing)).view_as(logits)

    def blended(self, logits: Tensor, tokens: Tensor) -> Tensor:
        """Turn the network's logits for the token after `tokens` into the mixture's: (N, V) -> (N, V)."""
        counted = self.counts.next_logits(tokens, self.padding)
        return mixed(logits.float().log_softmax(-1), counted, self.counts.share)

    def next_logits(self, tokens: Tensor, padding: int, cache: Cache | None = None) -> Tensor:
        return self.blended(self.network.next_logits(tokens, padding, cache), tokens)

    def parts(self) -> Parts:
        return self.network.parts()

    def new_cache(self) -> Cache | None:
        return self.network.new_cache()

    def nats(self, tokens: Tensor, targets: Tensor, *packing: Tensor) -> Tensor:
        network, counts = self.nats_of_each(tokens, targets, *packing)
        return -mixed(-network, -counts, self.counts.share)

    def nats_of_each(self, tokens: Tensor, targets: Tensor, *packing: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's loss and the table's loss for each target."""
        is_real = targets.flatten() >= 0
        counted = self.counts.nats(self._windows(tokens, *packing)[is_real], targets.flatten()[is_real])
        return self.network.nats(tokens, targets, *packing), counted

    def _windows(self, tokens: Tensor, pos_ids: Tensor | None = None) -> Tensor:
        """Return the table's context for each of the network's predictions: (N, context length)."""
        width = self.counts.context
        if not self.sequential:
            return tokens[:, -width:]
        padded = F.pad(tokens, (width - 1, 0), value=self.padding)
        windows = torch.stack([padded[:, n : n + tokens.shape[1]] for n in range(width)], -1)  # (B, T, width)
        if pos_ids is not None:  # In a packed row, a window must not reach into the previous sequence.
            distances = torch.arange(width - 1, -1, -1, device=tokens.device)
            windows = windows.masked_fill(distances > pos_ids[..., None], self.padding)
        return windows.flatten(0, 1)


def mixed(network: Tensor, counts: Tensor, share: Tensor) -> Tensor:
    """Apply the formula at the top of this file to log-probabilities."""
    return torch.logaddexp(network + (1 - share).log(), counts + share.log())
