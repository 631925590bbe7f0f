"""The GPT: a stack of blocks, each of which adds to the same running sum x.

x      = embedding(token) + embedding(position)
x      = x + attention(x)           each position gathers from those before it  } in every
x      = x + feed_forward(x)        each position works on what it gathered     } block
logits = output(x)

attention(x) = softmax(q k^T / sqrt(D) + mask) v, where q, k and v are linear in x

That leaves out the norms. Each change from GPT-1 to today is a switch, listed in engine/config/gpt.py.
Shapes: B batch, T positions, C width, H heads, K of them with keys and values, D = C / H, V vocabulary.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config.gpt import Settings
from engine.models.base import Parts, SequenceModel, Stack, View, ViewKind
from engine.models.kv_cache import KVCache, LayerCache, NoCache
from engine.models.ngram_embedding import NGramEmbedding
from engine.models.positions import Positions, rotate


class GPT(SequenceModel):
    settings: Settings

    def __init__(self, settings: Settings, vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        width, learned = settings.embedding_dim, settings.positions == "learned"
        self.embedding = nn.Embedding(vocab_size, width)
        self.position = nn.Embedding(self.context, width) if learned else None
        longest = settings.ngram_embeddings
        self.ngrams = NGramEmbedding(longest, settings.ngram_rows, width) if longest > 1 else None
        self.dropout = nn.Dropout(settings.dropout)
        block = Block if settings.residual and settings.feed_forward else AblatedBlock
        self.blocks = nn.ModuleList(block(settings) for _ in range(settings.layers))
        # With the norm after each sum, the last block's output is normalised already.
        self.norm = norm(settings) if settings.norm == "pre" else nn.Identity()
        self.output = None if settings.tie_output else nn.Linear(width, vocab_size, bias=False)

    def states(self, tokens: Tensor, positions: Tensor | None = None, cache: KVCache | None = None) -> Tensor:
        """Calling the model gives logits(states(tokens))."""
        earlier = cache.length if cache else 0  # only sampling remembers earlier calls
        where = Positions(tokens, positions, earlier)  # each token's index, and the causal mask
        x = self.embedding(tokens)  # (B, T) -> (B, T, C)
        if self.position is not None:
            x = x + self.position(where.index)
        if self.ngrams is not None:
            x = x + self.ngrams(tokens, where, cache.inputs if cache else NoCache())
        x = self.dropout(x)
        for number, block in enumerate(self.blocks):
            x = block(x, where, cache.layers[number] if cache else NoCache())
        return self.norm(x)

    def logits(self, states: Tensor) -> Tensor:
        # Tied, a token's logit is the dot product of the state with that token's own embedding.
        table = self.embedding if self.output is None else self.output
        return F.linear(states, table.weight)  # (B, T, C) -> (B, T, V)

    def initialise(self, tokens_are_words: bool) -> None:
        settings = self.settings
        # Standard deviations: of the tables, the layers that read x, those that add to x, and the output.
        tables = reading = adding = output = 0.02
        if settings.block_init == "depth":  # x sums 2 * layers terms, and should not grow with their number
            adding /= math.sqrt(2 * settings.layers)
        if settings.block_init == "zero":  # each block starts by changing nothing
            adding = output = 0.0
            if not settings.tie_output:  # large embeddings cannot inflate the logits of a zero output layer
                tables, reading = 1.0, settings.embedding_dim**-0.5

        draw(self.embedding, tables)
        draw(self.position, tables)
        for block in self._blocks():
            draw(block.attention.qkv, reading)
            draw(block.attention.out, adding)
            if settings.feed_forward:
                draw(block.mlp.up, reading)
                draw(block.mlp.down, adding)
        draw(self.output, output)
        if self.ngrams is not None:
            self.ngrams.initialise()

    # The rest of this class answers the engine's questions. See base.py.

    def parts(self) -> Parts:
        return Parts(
            self.embedding, self.position, body=[self.blocks], outputs=[self.output], ngrams=self.ngrams
        )

    def views(self) -> list[View]:
        views = [View("attention", [b.attention.attend.softmax for b in self._blocks()], "attention")]
        kind: ViewKind = "values" if self.settings.activation == "swiglu" else "relu"
        for n, block in enumerate(self._blocks()):
            if self.settings.feed_forward:  # before the activation, which is no layer
                views.append(View(f"block {n} mlp.up", [block.mlp.up], kind))
            views.append(View(f"block {n} output", [block], "values"))
        return views

    def stack(self) -> Stack:
        return Stack(self._blocks(), [block.attention.attend for block in self._blocks()], self.norm)

    def extra_floats(self, length: int) -> int:
        """Attention keeps some for each pair of positions."""
        kept = 3 if self.settings.dropout else 1  # the weights; with dropout, its draws and result too
        working = 3  # one block's scores, and the gradients of those and of the weights
        return length * (self.settings.heads * (self.settings.layers * kept + working) + 4)  # 4: the mask

    @property
    def supports_shared_prefix(self) -> bool:
        """Not if it looks one place back along the row, or if each sequence needs its own dropout."""
        return not (self.settings.token_shift or self.ngrams or self.settings.dropout)

    def new_cache(self) -> KVCache:
        return KVCache()

    def _blocks(self) -> list["Block"]:  # for the type checker
        return [block for block in self.blocks if isinstance(block, Block)]


class Block(nn.Module):
    """Adds to the running sum x: first what attention gathers, then what the MLP makes of that."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.norm_first = settings.norm == "pre"
        self.norm1 = norm(settings)
        self.attention = Attention(settings)
        self.norm2 = norm(settings)
        self.mlp = FeedForward(settings)

    def forward(self, x: Tensor, where: Positions, cache: LayerCache) -> Tensor:
        if self.norm_first:  # since GPT-2: the running sum skips the norms, so gradients flow straight back
            x = x + self.attention(self.norm1(x), where, cache)
            x = x + self.mlp(self.norm2(x), where, cache)
        else:  # GPT-1
            x = self.norm1(x + self.attention(x, where, cache))
            x = self.norm2(x + self.mlp(x, where, cache))
        return x


class AblatedBlock(Block):
    """A block with a part taken away, to show what that part is for."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.residual = settings.residual
        self.halves: list[tuple[nn.Module, nn.Module]] = [
            (self.norm1, self.attention),
            (self.norm2, self.mlp),
        ]
        if not settings.feed_forward:
            del self.halves[1], self.norm2, self.mlp

    def forward(self, x: Tensor, where: Positions, cache: LayerCache) -> Tensor:
        for normalise, layer in self.halves:
            y = layer(normalise(x) if self.norm_first else x, where, cache)
            x = x + y if self.residual else y
            x = x if self.norm_first else normalise(x)
        return x


class Attention(nn.Module):
    """Each position has a query (what it seeks), a key (what it offers) and a value (what it passes on)."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width = settings.embedding_dim
        self.heads, self.kv_heads, self.qk_norm = settings.heads, settings.kv_heads, settings.qk_norm
        self.rotary_base = settings.rotary_base if settings.positions == "rotary" else None
        self.shift = TokenShift(width) if settings.token_shift else None
        self.qkv = nn.Linear(width, width + 2 * settings.kv_width, settings.bias)  # three layers in one
        self.attend = DotProductAttention(settings.dropout)
        self.out = nn.Linear(width, width, settings.bias)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, where: Positions, cache: LayerCache) -> Tensor:
        B, T, C = x.shape
        H, K, D = self.heads, self.kv_heads, C // self.heads
        if self.shift is not None:
            x = self.shift(x, where, cache)

        q, k, v = self.qkv(x).view(B, T, H + 2 * K, D).split([H, K, K], 2)  # a head gets D numbers of each
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)  # (B, H or K, T, D)
        if self.qk_norm:  # keeps the scores from growing without bound
            q, k = F.layer_norm(q, [D]), F.layer_norm(k, [D])
        if self.rotary_base:  # makes the scores depend on how far apart two positions are
            q, k = rotate(q, where, self.rotary_base), rotate(k, where, self.rotary_base)
        k, v = cache.extend(k, v)  # while sampling, the earlier tokens' keys and values come first
        if K < H:  # neighbouring heads share their keys and values, which makes the cache smaller
            k, v = k.repeat_interleave(H // K, 1), v.repeat_interleave(H // K, 1)

        y = self.attend(q, k, v, where)  # (B, H, T, D)
        y = y.transpose(1, 2).reshape(B, T, C)  # the heads side by side again
        return self.dropout(self.out(y))


class DotProductAttention(nn.Module):
    """Each position takes a mean of the values so far, weighted by how well their keys suit its query."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.softmax = nn.Softmax(dim=-1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, where: Positions) -> Tensor:
        D = q.shape[-1]  # with a cache, k and v are longer than T
        scores = (q / math.sqrt(D)) @ k.transpose(-2, -1)  # (B, H, T, T): how well each key suits each query
        scores += where.mask.to(scores.dtype)  # -inf for the future, which softmax turns into 0
        weights = self.dropout(self.softmax(scores))  # before dropout, each row adds up to 1
        return weights @ v  # (B, H, T, D): a weighted mean of the values


class FeedForward(nn.Module):
    """An MLP that treats each position alone, but for the optional token shift."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width = settings.embedding_dim
        self.shift = TokenShift(width) if settings.token_shift else None
        halves = 2 if settings.activation == "swiglu" else 1
        self.up = nn.Linear(width, halves * settings.hidden_size, settings.bias)
        self.activation = ACTIVATIONS[settings.activation]
        self.down = nn.Linear(settings.hidden_size, width, settings.bias)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, where: Positions, cache: LayerCache) -> Tensor:
        if self.shift is not None:
            x = self.shift(x, where, cache)
        h = self.activation(self.up(x))  # (B, T, hidden)
        return self.dropout(self.down(h))  # (B, T, C)


class TokenShift(nn.Module):
    """Adds a learned share of the previous position: a quick way to see the token before."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.full((width,), 0.5))

    def forward(self, x: Tensor, where: Positions, cache: LayerCache) -> Tensor:
        previous = cache.previous(self, x)  # (B, T, C): x, moved one position to the right
        share = self.share * (where.index > 0).unsqueeze(-1)  # a sequence's first token has no previous one
        return torch.addcmul(x, previous, share)  # x + previous * share, in one pass


def squared_relu(x: Tensor) -> Tensor:
    """Keeps what is above zero, and squares it."""
    positive = F.relu(x)
    return positive * positive


def swiglu(x: Tensor) -> Tensor:
    """One half of the units gates the other: silu(gate) * value, where silu(g) = g * sigmoid(g)."""
    gate, value = x.chunk(2, -1)
    return F.silu(gate) * value


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "relu2": squared_relu,
    "swiglu": swiglu,
}


def norm(settings: Settings) -> nn.Module:
    """LayerNorm is (x - mean) / deviation, and RMSNorm x / sqrt(mean(x^2)). Each has learned scales too."""
    if settings.norm == "none":
        return nn.Identity()
    if settings.norm_type == "rms":
        return nn.RMSNorm(settings.embedding_dim, settings.norm_eps)
    return nn.LayerNorm(settings.embedding_dim, settings.norm_eps, bias=settings.bias)


def draw(layer: nn.Linear | nn.Embedding | None, std: float) -> None:
    """Weights from N(0, std^2), and biases of zero."""
    if layer is not None:
        nn.init.normal_(layer.weight, std=std)
    if isinstance(layer, nn.Linear) and layer.bias is not None:
        nn.init.zeros_(layer.bias)
