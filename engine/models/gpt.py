"""The GPT: a stack of transformer blocks, each of which adds to the residual stream x.

x      = embedding(token) + embedding(position)
x      = x + attention(norm(x))     positions exchange information     } in every
x      = x + mlp(norm(x))           each position is processed alone   } block
logits = output(norm(x))

presets/templates/gpt.py is a plain GPT in 64 lines, so read that first. This file adds a switch for each
change from GPT-1 to today (see engine/config/gpt.py). Here the layers take two arguments besides x:
`positions` holds each token's position and the causal mask, and `kv_cache` holds the keys and values of
earlier tokens during sampling. In training, `kv_cache` is a `NoCache`, which stores nothing.

Shapes: B batch, T positions, C width, H query heads, K key/value heads, D = C / H, V vocabulary.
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
        width = settings.embedding_dim
        self.embedding = nn.Embedding(vocab_size, width)
        self.position = nn.Embedding(self.context, width) if settings.positions == "learned" else None
        max_n = settings.ngram_embeddings  # Optional tables embed the last 2, 3, ... max_n tokens together.
        self.ngrams = NGramEmbedding(max_n, settings.ngram_rows, width) if max_n > 1 else None
        self.dropout = nn.Dropout(settings.dropout)
        block_class = Block if settings.residual and settings.feed_forward else AblatedBlock
        self.blocks = nn.ModuleList(block_class(settings) for _ in range(settings.layers))
        # Only pre-norm needs a final norm. With post-norm, the last block ends in a norm of its own.
        self.norm = make_norm(settings) if settings.norm == "pre" else nn.Identity()
        self.output = None if settings.tie_output else nn.Linear(width, vocab_size, bias=False)

    def states(self, tokens: Tensor, pos_ids: Tensor | None = None, cache: KVCache | None = None) -> Tensor:
        """Return the final hidden states. The inherited `forward` is `logits(states(tokens))`.

        `pos_ids` is given only when short sequences are packed into one row. `cache` is given in sampling.
        """
        positions = Positions(tokens, pos_ids, earlier=cache.length if cache else 0)
        x = self.embedding(tokens)  # (B, T) -> (B, T, C)
        if self.position is not None:
            x = x + self.position(positions.ids)
        if self.ngrams is not None:
            x = x + self.ngrams(tokens, positions, cache.ngrams if cache else NoCache())
        x = self.dropout(x)
        for number, block in enumerate(self.blocks):
            x = block(x, positions, cache.layers[number] if cache else NoCache())
        return self.norm(x)

    def logits(self, states: Tensor) -> Tensor:
        # With weight tying, the embedding table is also the weight matrix of the output layer.
        table = self.embedding if self.output is None else self.output
        return F.linear(states, table.weight)  # (B, T, C) -> (B, T, V)

    def initialise(self, tokens_are_words: bool) -> None:
        settings = self.settings
        # In each block, an "in" layer reads the residual stream, and an "out" layer writes to it.
        embedding_std = in_std = out_std = logits_std = 0.02
        if settings.block_init == "depth":  # As in GPT-2, this keeps the stream from growing with depth.
            out_std /= math.sqrt(2 * settings.layers)
        if settings.block_init == "zero":  # Each block starts by adding nothing to the stream.
            out_std = logits_std = 0.0
            if not settings.tie_output:  # The logits start at zero, however large the embeddings are.
                embedding_std, in_std = 1.0, settings.embedding_dim**-0.5

        init_normal(self.embedding, embedding_std)
        init_normal(self.position, embedding_std)
        for block in self._blocks():
            init_normal(block.attention.qkv, in_std)
            init_normal(block.attention.out, out_std)
            if settings.feed_forward:
                init_normal(block.mlp.up, in_std)
                init_normal(block.mlp.down, out_std)
        init_normal(self.output, logits_std)
        if self.ngrams is not None:
            self.ngrams.initialise()

    # The remaining methods describe the model to the engine (see base.py). Skip them on a first reading.

    def parts(self) -> Parts:
        return Parts(self.embedding, self.position, [self.blocks], outputs=[self.output], ngrams=self.ngrams)

    def views(self) -> list[View]:
        views = [View("attention", [b.attention.attend.softmax for b in self._blocks()], "attention")]
        kind: ViewKind = "values" if self.settings.activation == "swiglu" else "relu"
        for n, block in enumerate(self._blocks()):
            if self.settings.feed_forward:  # The activation is not a module, so its input is shown instead.
                views.append(View(f"block {n} mlp.up", [block.mlp.up], kind))
            views.append(View(f"block {n} output", [block], "values"))
        return views

    def stack(self) -> Stack:
        return Stack(self._blocks(), [block.attention.attend for block in self._blocks()], self.norm)

    def extra_floats(self, length: int) -> int:
        """Estimate the memory per token that the (T, T) attention matrices take in training."""
        saved = 3 if self.settings.dropout else 1  # The attention weights, plus dropout's mask and output.
        temporary = 3  # One block at a time also holds its scores and two gradients.
        mask = 4  # This allows for the causal mask, which all blocks share.
        return length * (self.settings.heads * (self.settings.layers * saved + temporary) + mask)

    @property
    def supports_shared_prefix(self) -> bool:
        """Whether sequences that are packed into one row can share one copy of their common first tokens."""
        return not (self.settings.token_shift or self.ngrams or self.settings.dropout)

    def new_cache(self) -> KVCache:
        return KVCache()

    def _blocks(self) -> list["Block"]:  # This tells the type checker what self.blocks holds.
        return [block for block in self.blocks if isinstance(block, Block)]


class Block(nn.Module):
    """A transformer block. Attention, and then the MLP, each add their output to the residual stream."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.pre_norm = settings.norm == "pre"
        self.norm1 = make_norm(settings)
        self.attention = Attention(settings)
        self.norm2 = make_norm(settings)
        self.mlp = FeedForward(settings)

    def forward(self, x: Tensor, positions: Positions, kv_cache: LayerCache) -> Tensor:
        if self.pre_norm:  # Pre-norm (GPT-2) normalises only each layer's input, so gradients flow freely.
            x = x + self.attention(self.norm1(x), positions, kv_cache)
            x = x + self.mlp(self.norm2(x), positions, kv_cache)
        else:  # Post-norm (GPT-1) normalises the residual stream after each addition.
            x = self.norm1(x + self.attention(x, positions, kv_cache))
            x = self.norm2(x + self.mlp(x, positions, kv_cache))
        return x


class AblatedBlock(Block):
    """A block without its residual connections or its MLP, for ablation experiments."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.residual = settings.residual
        self.sublayers = [(self.norm1, self.attention), (self.norm2, self.mlp)]
        if not settings.feed_forward:
            del self.sublayers[1], self.norm2, self.mlp

    def forward(self, x: Tensor, positions: Positions, kv_cache: LayerCache) -> Tensor:
        for norm, layer in self.sublayers:
            y = layer(norm(x) if self.pre_norm else x, positions, kv_cache)
            x = x + y if self.residual else y
            x = x if self.pre_norm else norm(x)
        return x


class Attention(nn.Module):
    """Causal multi-head self-attention: each position attends to itself and the positions before it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width = settings.embedding_dim
        self.heads, self.kv_heads, self.qk_norm = settings.heads, settings.kv_heads, settings.qk_norm
        self.rotary_base = settings.rotary_base if settings.positions == "rotary" else None
        self.shift = TokenShift(width) if settings.token_shift else None
        self.qkv = nn.Linear(width, width + 2 * settings.kv_width, settings.bias)  # q, k and v in one layer
        self.attend = DotProductAttention(settings.dropout)
        self.out = nn.Linear(width, width, settings.bias)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, positions: Positions, kv_cache: LayerCache) -> Tensor:
        B, T, C = x.shape
        H, K, D = self.heads, self.kv_heads, C // self.heads
        if self.shift is not None:
            x = self.shift(x, positions, kv_cache)

        q, k, v = self.qkv(x).view(B, T, H + 2 * K, D).split([H, K, K], 2)  # (B, T, H or K, D)
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)  # (B, H or K, T, D)
        if self.qk_norm:  # QK-norm keeps the attention scores from growing without bound.
            q, k = F.layer_norm(q, [D]), F.layer_norm(k, [D])
        if self.rotary_base:  # RoPE (rotary position embedding) makes the scores depend on relative position.
            q, k = rotate(q, positions, self.rotary_base), rotate(k, positions, self.rotary_base)
        k, v = kv_cache.extend(k, v)  # In sampling, this prepends the earlier tokens' keys and values.
        if K < H:  # In grouped-query attention, H / K query heads share each key/value head.
            k, v = k.repeat_interleave(H // K, 1), v.repeat_interleave(H // K, 1)

        y = self.attend(q, k, v, positions)  # (B, H, T, D)
        y = y.transpose(1, 2).reshape(B, T, C)  # Concatenate the heads.
        return self.dropout(self.out(y))


class DotProductAttention(nn.Module):
    """Scaled dot-product attention: softmax(q k^T / sqrt(D) + mask) v, a weighted mean of the values."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.softmax = nn.Softmax(dim=-1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, positions: Positions) -> Tensor:
        D = q.shape[-1]  # With a KV cache, k and v have more positions than q.
        scores = (q / math.sqrt(D)) @ k.transpose(-2, -1)  # (B, H, T, T)
        scores += positions.mask.to(scores.dtype)  # The causal mask adds -inf to every future position.
        weights = self.dropout(self.softmax(scores))  # Softmax turns -inf into 0, and each row sums to 1.
        return weights @ v  # (B, H, T, D)


class FeedForward(nn.Module):
    """The block's MLP, which processes each position alone.

    It takes `positions` and `kv_cache` only to pass them to the optional token shift.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width = settings.embedding_dim
        self.shift = TokenShift(width) if settings.token_shift else None
        projections = 2 if settings.activation == "swiglu" else 1  # SwiGLU needs a gate and a value.
        self.up = nn.Linear(width, projections * settings.hidden_size, settings.bias)
        self.activation = ACTIVATIONS[settings.activation]
        self.down = nn.Linear(settings.hidden_size, width, settings.bias)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, positions: Positions, kv_cache: LayerCache) -> Tensor:
        if self.shift is not None:
            x = self.shift(x, positions, kv_cache)
        h = self.activation(self.up(x))  # (B, T, hidden)
        return self.dropout(self.down(h))  # (B, T, C)


class TokenShift(nn.Module):
    """Token shift, as in RWKV: each position adds a learned fraction of the previous position's vector."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.full((width,), 0.5))

    def forward(self, x: Tensor, positions: Positions, kv_cache: LayerCache) -> Tensor:
        previous = kv_cache.previous(self, x)  # This is x, shifted one position to the right.
        share = self.share * (positions.ids > 0).unsqueeze(-1)  # The first token has no previous one.
        return torch.addcmul(x, previous, share)  # This is x + previous * share, in one kernel.


def squared_relu(x: Tensor) -> Tensor:
    """Squared ReLU: max(x, 0) squared."""
    positive = F.relu(x)
    return positive * positive


def swiglu(x: Tensor) -> Tensor:
    """SwiGLU: half of the units gate the other half, as silu(gate) * value. silu(g) is g * sigmoid(g)."""
    gate, value = x.chunk(2, -1)
    return F.silu(gate) * value


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "relu2": squared_relu,
    "swiglu": swiglu,
}


def make_norm(settings: Settings) -> nn.Module:
    """LayerNorm computes (x - mean) / std, and RMSNorm x / sqrt(mean(x^2)). Both then apply a gain."""
    if settings.norm == "none":
        return nn.Identity()
    if settings.norm_type == "rms":
        return nn.RMSNorm(settings.embedding_dim, settings.norm_eps)
    return nn.LayerNorm(settings.embedding_dim, settings.norm_eps, bias=settings.bias)


def init_normal(layer: nn.Linear | nn.Embedding | None, std: float) -> None:
    """Sample the layer's weights from N(0, std^2), and set its bias to zero."""
    if layer is not None:
        nn.init.normal_(layer.weight, std=std)
    if isinstance(layer, nn.Linear) and layer.bias is not None:
        nn.init.zeros_(layer.bias)
