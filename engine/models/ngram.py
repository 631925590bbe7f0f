"""Counting with longer contexts: the interpolated Kneser-Ney model.

Most long contexts are seen only a few times, so their counts alone would rule out too much. Every count
is therefore reduced by a discount d, and the freed mass is distributed as the next shorter context predicts:

freed             = d * the number of different tokens that followed the context
P(next | context) = (max(count(context, next) - d, 0) + freed * P(next | shorter context)) / count(context)

Only the longest contexts have plain counts. Shorter ones have continuation counts: how many different longer
contexts a token has followed. "Francisco" is common, but only after "San", so its continuation count is low.

Shapes: B batch, N examples, V vocabulary.
"""

import torch
from torch import Tensor, nn

from engine.config.fields import setting
from engine.config.model import ModelSettings
from engine.models.base import LanguageModel
from engine.models.counts import Counts

TINY = 1e-37  # This keeps the log finite when float32 rounds a small probability to zero.
Evidence = tuple[Tensor, Tensor, Tensor]  # count(context, next), count(context), distinct next tokens


class NGram(LanguageModel):
    settings: "Settings"

    def __init__(self, settings: "Settings", vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        self.vocab_size = vocab_size
        self.orders = nn.ModuleList(Order(n, vocab_size, settings.discount) for n in range(settings.order))

    def count(self, contexts: Tensor, targets: Tensor) -> None:
        ngrams = torch.column_stack([contexts, targets])[:, -self.settings.order :]  # (N, order)
        for table in reversed(self._tables()):
            new = table.add(ngrams)
            ngrams = new[:, 1:]  # Each new n-gram, minus its oldest token, counts once in the next table.

    def forward(self, tokens: Tensor) -> Tensor:
        B, V = len(tokens), self.vocab_size
        probabilities = torch.full((B, V), 1 / V, device=tokens.device)  # Start from a uniform guess.
        for order in self.orders:  # The orders run from no context to the longest.
            probabilities = order(tokens, probabilities)
        return (probabilities + TINY).log()  # logits

    # Scoring needs only the target's probability, which is far less work than computing all V.

    def nats(self, tokens: Tensor, targets: Tensor, *packing: Tensor) -> Tensor:
        return self.nats_given(self.evidence(tokens, targets.flatten()), self.settings.discount)

    def evidence(self, tokens: Tensor, targets: Tensor) -> list[Evidence]:
        """Look up each order's counts for these targets. They do not depend on the discount."""
        ngrams = torch.column_stack([tokens, targets])
        return [
            (table.of(ngrams[:, -n:]), table.totals(ngrams[:, -n:-1]), table.distinct(ngrams[:, -n:-1]))
            for n, table in enumerate(self._tables(), 1)
        ]

    def nats_given(self, evidence: list[Evidence], discount: float) -> Tensor:
        probabilities = torch.full_like(evidence[0][0], 1 / self.vocab_size, dtype=torch.float32)
        for each in evidence:
            probabilities = interpolate(each, discount, probabilities)
        return -(probabilities + TINY).log()

    def extra_floats(self, length: int) -> int:
        return 8 * self.settings.order

    def _tables(self) -> list[Counts]:
        return [layer for layer in self.modules() if isinstance(layer, Counts)]


class Order(nn.Module):
    """One order of the model. It interpolates its counts with the next shorter context's probabilities."""

    def __init__(self, length: int, vocab_size: int, discount: float) -> None:
        super().__init__()
        self.length, self.discount = length, discount
        self.table = Counts(vocab_size)

    def forward(self, tokens: Tensor, shorter: Tensor) -> Tensor:
        counts = self.table.after(tokens[:, tokens.shape[1] - self.length :])  # (B, V)
        total, distinct = counts.sum(1, keepdim=True), counts.sign().sum(1, keepdim=True)
        return interpolate((counts, total, distinct), self.discount, shorter)


def interpolate(evidence: Evidence, discount: float, shorter: Tensor) -> Tensor:
    """Apply the Kneser-Ney formula at the top of this file."""
    counts, total, distinct = evidence
    unseen = (total == 0).float()  # An unseen context backs off entirely to the shorter one.
    freed = discount * distinct + unseen
    return ((counts - discount).relu() + freed * shorter) / (total + unseen)


class Settings(ModelSettings):
    name = "An n-gram table"
    about = "counts of longer contexts, smoothed by Kneser-Ney"
    learns_by_gradient = False
    unused = frozenset({"block_size", "embedding_dim", "hidden_size", "dropout"})

    order: int = setting(5, "The n of the n-gram: the context's length plus one.", basic=True, ge=1, le=256)
    discount: float = setting(0.8, "The Kneser-Ney discount, taken from every count.", basic=True, gt=0, le=1)

    @property
    def context(self) -> int:
        return max(1, self.order - 1)
