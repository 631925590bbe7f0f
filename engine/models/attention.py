"""Causal self-attention: each position gathers from itself and those before it.

Shapes: B batch, T new positions, S all positions so far, H heads, D width of a head.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config import ModelSettings
from engine.models.base import Memory
from engine.models.dropout import Dropout


@dataclass(frozen=True)
class Layout:
    """Where the tokens of one forward pass sit. It is worked out once, for all blocks."""

    positions: Tensor  # (B or 1, T): each token's place in its own sequence; a row may hold several
    mask: Tensor  # (B or 1, 1, T, S): 0 where a query may see a key, else -inf
    triangular: bool  # the mask is the plain causal one, for which GPUs have a faster kernel
    rotation: tuple[Tensor, Tensor] | None
    memory: Memory | None


def causal_mask(positions: Tensor, earlier: int) -> Tensor:
    """A token at position p sees itself and the p tokens before it: its own sequence, and no other."""
    index = torch.arange(earlier + positions.shape[1], device=positions.device)
    distance = index[earlier:, None] - index  # (T, S)
    hidden = (distance < 0) | (distance > positions[:, :, None])
    return torch.where(hidden, -math.inf, 0.0).unsqueeze(1)


class Rotary(nn.Module):
    """Turns pairs of coordinates by an angle that grows with position, so q.k depends only on distance."""

    cos: Tensor
    sin: Tensor

    def __init__(self, context: int, head_width: int) -> None:
        super().__init__()
        speeds = 10_000 ** (-torch.arange(0, head_width, 2) / head_width)
        angles = torch.outer(torch.arange(context), speeds)  # (context, D / 2)
        self.register_buffer("cos", torch.cat([angles.cos(), angles.cos()], -1), persistent=False)
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], -1), persistent=False)

    def forward(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self.cos[positions].unsqueeze(1), self.sin[positions].unsqueeze(1)  # (B, 1, T, D)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    partner = x.roll(x.shape[-1] // 2, -1)
    return torch.addcmul(x * cos.to(x.dtype), partner, sin.to(x.dtype))


class Attention(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, switches = settings.embedding_dim, settings.switches
        self.heads = settings.heads
        self.qk_norm = switches.qk_norm
        self.qkv = nn.Linear(width, 3 * width, switches.bias)
        self.softmax = nn.Softmax(-1)
        self.dropout = Dropout(settings.dropout)
        self.out = nn.Linear(width, width, switches.bias)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        B, T, C = x.shape
        D = C // self.heads
        qkv = self.qkv(x).view(B, T, 3, self.heads, D).permute(2, 0, 3, 1, 4).contiguous()
        qk, v = qkv.split_with_sizes([2, 1])  # (2, B, H, T, D) and (1, B, H, T, D)
        if self.qk_norm:
            qk = F.layer_norm(qk, (D,))
        if layout.rotation:
            qk = rotate(qk, *layout.rotation)
        (q, k), v = qk.unbind(), v.squeeze(0)

        if layout.memory is not None:  # the key-value cache
            kv = torch.stack([k, v])
            if self in layout.memory:
                kv = torch.cat([layout.memory[self], kv], -2)
            layout.memory[self] = kv
            k, v = kv.unbind()  # (B, H, S, D)

        # The same sum in one fused kernel. On a CPU that is slower, except for the one new token of sampling.
        if T == 1 and layout.memory is not None:
            y = F.scaled_dot_product_attention(q, k, v)
        elif x.is_cuda and self.training:
            mask = None if layout.triangular else layout.mask.to(q.dtype)
            y = F.scaled_dot_product_attention(q, k, v, mask, self.dropout.p, is_causal=layout.triangular)
        else:
            scores = (q / math.sqrt(D)) @ k.mT  # (B, H, T, S)
            y = self.dropout(self.softmax(scores.add_(layout.mask.to(scores.dtype)))) @ v  # (B, H, T, D)
        output: Tensor = self.out(y.transpose(1, 2).reshape(B, T, C))
        return output
