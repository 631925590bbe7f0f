"""Embeddings for the last two, three or more tokens together, added to that of the last one alone.

A transformer spends many steps learning what usually follows "th" or "the". A table can hold that at once.
There are too many n-grams for a row each, so they are hashed, and the few that share a row share its numbers.
Shapes: B batch, T positions, C width.
"""

from torch import Tensor, nn

from engine.models.kv_cache import LayerCache
from engine.models.positions import Positions

MULTIPLIER, PRIME = 1_000_003, 2**31 - 1


class NGramEmbedding(nn.Module):
    """Looks up a row for each of the short runs of tokens that end here, and adds them up."""

    def __init__(self, longest: int, rows: int, width: int) -> None:
        super().__init__()
        self.rows = rows
        self.tables = nn.ModuleList(nn.Embedding(rows, width) for _ in range(2, longest + 1))

    def forward(self, tokens: Tensor, where: Positions, cache: LayerCache) -> Tensor:
        hashes, found = tokens + 1, []  # (B, T); 0 stands for nothing
        for table in self.tables:
            # An n-gram is the (n - 1)-gram that ended one place earlier, and this token.
            before = cache.previous(table, hashes) * (where.index > 0)
            hashes = (before * MULTIPLIER + tokens + 1) % PRIME
            found.append(table(hashes % self.rows))  # (B, T, C)
        return sum(found[1:], found[0])

    def initialise(self) -> None:
        """From zeros, an n-gram that training never met changes nothing."""
        for weight in self.parameters():
            nn.init.zeros_(weight)
