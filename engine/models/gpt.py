"""The GPT: a stack of blocks, each of which adds to the same running sum x.

x      = embedding(token) + embedding(position)
x      = x + attention(x)           each position gathers from those before it  } in every
x      = x + feed_forward(x)        each position works on what it gathered     } block
logits = output(x)

attention(x) = softmax(q k^T / sqrt(D) + mask) v, where q, k and v are linear in x

That leaves out the norms. Each change from GPT-1 to today is a switch; `Settings`, at the end, lists them.
Shapes: B batch, T positions, C width, H heads, D = C / H, V vocabulary.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config.fields import setting
from engine.config.model import ModelSettings
from engine.models.base import Parts, SequenceModel, Stack, View
from engine.models.kv_cache import KVCache, LayerCache, NoCache
from engine.models.positions import Positions, rotate


class GPT(SequenceModel):
    settings: "Settings"

    def __init__(self, settings: "Settings", vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        width, learned = settings.embedding_dim, settings.positions == "learned"
        self.embedding = nn.Embedding(vocab_size, width)
        self.position = nn.Embedding(self.context, width) if learned else None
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

    # The rest of this class answers the engine's questions. See base.py.

    def parts(self) -> Parts:
        return Parts(self.embedding, self.position, body=[self.blocks], outputs=[self.output])

    def views(self) -> list[View]:
        views = [View("attention", [b.attention.attend.softmax for b in self._blocks()], "attention")]
        for n, block in enumerate(self._blocks()):
            if self.settings.feed_forward:  # before the activation, which is no layer
                views.append(View(f"block {n} mlp.up", [block.mlp.up], "relu"))
            views.append(View(f"block {n} output", [block], "values"))
        return views

    def stack(self) -> Stack:
        return Stack(self._blocks(), [block.attention.attend for block in self._blocks()], self.norm)

    def extra_floats(self, length: int) -> int:
        """Attention keeps some for each pair of positions."""
        kept = 3 if self.settings.dropout else 1  # the weights; with dropout, its draws and result too
        working = 3  # one block's scores, and the gradients of those and of the weights
        return length * (self.settings.heads * (self.settings.layers * kept + working) + 4)  # 4: the mask

    def new_cache(self) -> KVCache:
        return KVCache()

    def _blocks(self) -> list["Block"]:  # for the type checker
        return [block for block in self.blocks if isinstance(block, Block)]


class Block(nn.Module):
    """Adds to the running sum x: first what attention gathers, then what the MLP makes of that."""

    def __init__(self, settings: "Settings") -> None:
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

    def __init__(self, settings: "Settings") -> None:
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

    def __init__(self, settings: "Settings") -> None:
        super().__init__()
        width = settings.embedding_dim
        self.heads, self.qk_norm = settings.heads, settings.qk_norm
        self.rotary = settings.positions == "rotary"
        self.shift = TokenShift(width) if settings.token_shift else None
        self.qkv = nn.Linear(width, 3 * width, settings.bias)  # three layers in one
        self.attend = DotProductAttention(settings.dropout)
        self.out = nn.Linear(width, width, settings.bias)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, where: Positions, cache: LayerCache) -> Tensor:
        B, T, C = x.shape
        H, D = self.heads, C // self.heads
        if self.shift is not None:
            x = self.shift(x, where, cache)

        q, k, v = self.qkv(x).view(B, T, 3, H, D).unbind(2)  # (B, T, H, D): a head gets D of the C numbers
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)  # (B, H, T, D)
        if self.qk_norm:  # keeps the scores from growing without bound
            q, k = F.layer_norm(q, [D]), F.layer_norm(k, [D])
        if self.rotary:  # makes the scores depend on how far apart two positions are
            q, k = rotate(q, where), rotate(k, where)
        k, v = cache.extend(k, v)  # while sampling, the earlier tokens' keys and values come first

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

    def __init__(self, settings: "Settings") -> None:
        super().__init__()
        width = settings.embedding_dim
        self.shift = TokenShift(width) if settings.token_shift else None
        self.up = nn.Linear(width, settings.hidden_size, settings.bias)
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


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "relu2": squared_relu,
}


def norm(settings: "Settings") -> nn.Module:
    return (
        nn.Identity() if settings.norm == "none" else nn.LayerNorm(settings.embedding_dim, bias=settings.bias)
    )


def draw(layer: nn.Linear | nn.Embedding | None, std: float) -> None:
    """Weights from N(0, std^2), and biases of zero."""
    if layer is not None:
        nn.init.normal_(layer.weight, std=std)
    if isinstance(layer, nn.Linear) and layer.bias is not None:
        nn.init.zeros_(layer.bias)


class Settings(ModelSettings):
    name = "A GPT"
    about = "a transformer"

    hidden_size: int = setting(
        None,
        "Feed-forward units. Unset: 4 times the width.",
        only={"model.feed_forward": (True,)},
        ge=1,
        le=2**24,
    )
    layers: int = setting(2, "Transformer blocks.", leads=True, ge=1, le=1024)
    heads: int = setting(2, "Attention heads; they divide the width.", leads=True, ge=1)
    style: Literal["gpt1", "gpt2", "modern"] = setting(
        "modern", "Sets the default of each switch below.", leads=True
    )
    norm: Literal["post", "pre", "none"] = setting(
        None, "LayerNorm after each sum (post), before each layer (pre), or nowhere."
    )
    positions: Literal["learned", "rotary", "none"] = setting(
        None, "learned: a vector per position. rotary: queries and keys are rotated."
    )
    activation: Literal["gelu_tanh", "gelu", "relu", "relu2"] = setting(
        None, "GELU or its tanh form; ReLU or its square.", only={"model.feed_forward": (True,)}
    )
    block_init: Literal["normal", "depth", "zero"] = setting(
        None, "Of layers that add to the sum. normal: N(0, 0.02). depth: less if deeper. zero: 0."
    )
    tie_output: bool = setting(None, "The output layer reuses the embedding table.")
    bias: bool = setting(None, "Biases in linear layers and norms.")
    qk_norm: bool = setting(None, "Normalise queries and keys.")
    token_shift: bool = setting(None, "Each layer's input gains a learned share of the previous position's.")
    residual: bool = setting(True, "Each layer adds to the running sum. Otherwise it replaces it.")
    feed_forward: bool = setting(True, "Each block has an MLP after its attention.")

    def implied(self) -> dict[str, Any]:
        """The value of each switch that is left at None. Stored runs rely on this table."""
        styles = {  # for gpt1, gpt2 and modern
            "norm": ("post", "pre", "pre"),
            "positions": ("learned", "learned", "rotary"),
            "activation": ("gelu_tanh", "gelu_tanh", "relu2"),
            "block_init": ("normal", "depth", "zero"),
            "tie_output": (True, True, False),
            "bias": (True, True, False),
            "qk_norm": (False, False, True),
            "token_shift": (False, False, True),
        }
        column = ("gpt1", "gpt2", "modern").index(self.style)
        switches = {name: row[column] for name, row in styles.items()}
        # What is taken away must not come back by another door, nor may a start of zeros spoil the test.
        if self.positions == "none":
            switches["token_shift"] = False
        if self.norm == "none":
            switches["qk_norm"] = False
        if not self.residual:
            switches["block_init"] = "normal"
        return {"hidden_size": 4 * self.embedding_dim} | switches

    @property
    def title(self) -> str:
        return f"{self.name} ({self.style})"

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        rotary = self.resolved().positions == "rotary"
        multiple = self.heads * (2 if rotary else 1)
        if self.embedding_dim % multiple:
            why = ", times 2 for rotary positions" if rotary else ""
            raise ValueError(
                f"model.embedding_dim ({self.embedding_dim}) must be a multiple of model.heads "
                f"({self.heads}){why}. Try {max(1, round(self.embedding_dim / multiple)) * multiple}."
            )
        return self
