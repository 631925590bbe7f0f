"""Counting with longer contexts: the interpolated Kneser-Ney model.

Most long contexts are seen only a few times, so their counts alone would rule out too much. Every count
therefore gives up a discount d, and what is freed is shared out as the next shorter context would:

freed             = d * the number of different tokens that followed the context
P(next | context) = (max(count(context, next) - d, 0) + freed * P(next | shorter context)) / count(context)

Only the longest contexts have plain counts. A shorter one is asked when the longer knows little, so its count
is of how many different longer contexts a token has followed: "Francisco" is common, but only after "San".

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
        self.orders = nn.ModuleList(Order(n, vocab_size, settings.discount) for n in range(settings.order))

    def count(self, contexts: Tensor, targets: Tensor) -> None:
        ngrams = torch.column_stack([contexts, targets])[:, -self.settings.order :]  # (N, order)
        for table in reversed([layer for layer in self.modules() if isinstance(layer, Counts)]):
            new = table.add(ngrams)
            ngrams = new[:, 1:]  # without its oldest token, each new one counts once in the table below

    def forward(self, tokens: Tensor) -> Tensor:
        B, V = len(tokens), self.vocab_size
        probabilities = torch.full((B, V), 1 / V, device=tokens.device)  # with no counts at all
        for order in self.orders:  # from no context to the longest
            probabilities = order(tokens, probabilities)
        return (probabilities + 1e-37).log()  # logits; 32 bits could round a tiny probability to zero

    def extra_floats(self, length: int) -> int:
        return 8 * self.settings.order * self.vocab_size


class Order(nn.Module):
    """Probabilities from one more token of context: its own counts, and a share of the shorter one's."""

    def __init__(self, length: int, vocab_size: int, discount: float) -> None:
        super().__init__()
        self.length, self.discount = length, discount
        self.table = Counts(vocab_size)

    def forward(self, tokens: Tensor, shorter: Tensor) -> Tensor:
        counts = self.table.after(tokens[:, tokens.shape[1] - self.length :])  # (B, V)
        taken = self.discount * counts.sign()  # from every count but a zero
        total, freed = counts.sum(1, keepdim=True), taken.sum(1, keepdim=True)
        unseen = total == 0  # such a context leaves it all to the shorter one
        return torch.addcmul(counts - taken, freed + unseen, shorter) / (total + unseen)


class Settings(ModelSettings):
    name = "An n-gram table"
    about = "counts of longer contexts, smoothed by Kneser-Ney"
    learns_by_gradient = False
    unused = frozenset({"block_size", "embedding_dim", "hidden_size", "dropout"})

    order: int = setting(
        5, "The n: the context's tokens, and the one that follows.", leads=True, ge=1, le=256
    )
    discount: float = setting(
        0.8, "Taken from every count, and left to shorter contexts.", leads=True, gt=0, le=1
    )

    @property
    def context(self) -> int:
        return max(1, self.order - 1)
