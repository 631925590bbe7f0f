"""Counting with longer contexts: the interpolated Kneser-Ney model.

Most long contexts are seen only a few times, so their counts alone would rule out too much. Every count
therefore gives up a discount d, and what is freed is shared out as the next shorter context would:

P(next | context) = (max(count(context, next) - d, 0) + freed * P(next | shorter context)) / count(context)

The shorter context is asked when the longer one knows little. So it counts how many different contexts a
token has followed, not how often: "Francisco" is common, but only ever after "San".

Shapes: B batch, N examples, V vocabulary.
"""

import torch
from torch import Tensor, nn

from engine.config.fields import setting
from engine.config.model import ModelSettings
from engine.models.base import LanguageModel
from engine.models.counts import Counts


class NGram(LanguageModel):
    settings: "Settings"

    def __init__(self, settings: "Settings", vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        self.vocab_size = vocab_size
        self.tables = [Counts(vocab_size) for _ in range(settings.order)]  # for contexts of 0, 1, 2... tokens
        self.counts = nn.ModuleList(self.tables)  # so that they are saved

    def count(self, contexts: Tensor, targets: Tensor) -> None:
        ngrams = torch.column_stack([contexts, targets])[:, -self.settings.order :]  # (N, order)
        for table in reversed(self.tables):
            new = table.add(ngrams)
            ngrams = new[:, 1:]  # without its oldest token, each new one counts once in the table below

    def forward(self, tokens: Tensor) -> Tensor:
        B, V, discount = len(tokens), self.vocab_size, self.settings.discount
        probabilities = torch.full((B, V), 1 / V, device=tokens.device)  # with no counts at all
        for length, table in enumerate(self.tables):
            rows, following, counts = table.after(tokens[:, self.context - length :])
            total = rows.bincount(counts.float(), minlength=B)  # (B,)
            freed = discount * rows.bincount(minlength=B)  # by each different token that followed
            share = torch.where(total > 0, freed / total, 1)  # an unseen context leaves all to the shorter
            probabilities *= share[:, None]
            probabilities[rows, following] += (counts - discount) / total[rows]
        return probabilities.clamp_(min=1e-37).log_()  # logits; the least is what 32 bits can hold


class Settings(ModelSettings):
    name = "An n-gram table"
    about = "counts of longer contexts, smoothed by Kneser-Ney"
    learns_by_gradient = False
    unused = frozenset({"block_size", "embedding_dim", "hidden_size", "dropout"})

    order: int = setting(5, "The n: the context's tokens, and the one that follows.", ge=1, le=256)
    discount: float = setting(0.8, "Taken from every count, and left to shorter contexts.", gt=0, le=1)

    @property
    def context(self) -> int:
        return max(1, self.order - 1)
