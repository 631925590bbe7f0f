"""N-gram embeddings: vectors for the last two, three or more tokens together, added to the token embedding.

A transformer spends many steps learning what usually follows "th" or "the". A table can hold that at once.
There are too many n-grams to give each a row, so they are hashed, and n-grams that collide share a vector.
Shapes: B batch, T positions, C width.
"""

from torch import Tensor, nn

from engine.models.kv_cache import LayerCache
from engine.models.positions import Positions

MULTIPLIER, PRIME = 1_000_003, 2**31 - 1  # These define the rolling hash of an n-gram.


class NGramEmbedding(nn.Module):
    """The sum of the embeddings of the n-grams that end at each position."""

    def __init__(self, max_n: int, rows: int, width: int) -> None:
        super().__init__()
        self.rows = rows
        self.tables = nn.ModuleList(nn.Embedding(rows, width) for _ in range(2, max_n + 1))

    def forward(self, tokens: Tensor, positions: Positions, kv_cache: LayerCache) -> Tensor:
        hashes = tokens + 1  # (B, T). The hash 0 is reserved for "no token".
        vectors = []
        for table in self.tables:
            # An n-gram is the (n - 1)-gram that ended one position earlier, followed by this token.
            before = kv_cache.previous(table, hashes) * (positions.ids > 0)
            hashes = (before * MULTIPLIER + tokens + 1) % PRIME
            vectors.append(table(hashes % self.rows))  # (B, T, C)
        return sum(vectors[1:], vectors[0])

    def initialise(self) -> None:
        """Start from zeros, so that an n-gram that is never trained on has no effect."""
        for weight in self.parameters():
            nn.init.zeros_(weight)
