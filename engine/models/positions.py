"""Token positions, and the two things computed from them: the causal mask, and RoPE's rotations."""

import math

import torch
from torch import Tensor


class Positions:
    """The positions of the tokens in one forward pass. All blocks share one instance.

    `ids` is given when several short sequences are packed into one row, and restarts from 0 for each.
    `earlier` tokens are already in the KV cache. With the T new ones, they make S keys in all.
    """

    def __init__(self, tokens: Tensor, ids: Tensor | None, earlier: int) -> None:
        self.is_plain = ids is None and not earlier  # If so, the mask is the ordinary causal triangle.
        self._is_packed = ids is not None
        self._keys = torch.arange(earlier + tokens.shape[1], device=tokens.device)  # (S,)
        self._queries = self._keys[earlier:]  # (T,)
        self.ids = self._queries[None] if ids is None else ids  # (B or 1, T)
        self._mask: Tensor | None = None
        self._cos_and_sin: tuple[Tensor, Tensor] | None = None

    @property
    def mask(self) -> Tensor:
        """Return the causal mask, (B or 1, 1, T, S). It is 0 where a query may see a key, and else -inf."""
        if self._mask is None:
            masked = (self._keys > self._queries[:, None])[None]  # (1, T, S)
            if self._is_packed:  # Also mask earlier sequences: keys whose position a later token has reused.
                replaced = masked.mT & (self.ids[:, :, None] <= self.ids[:, None, :])
                masked = masked | (replaced.cumsum(1) > 0)
            self._mask = torch.where(masked, -math.inf, 0.0).unsqueeze(1)
        return self._mask

    def cos_and_sin(self, width: int, base: float) -> tuple[Tensor, Tensor]:
        """Return RoPE's cosines and sines, each (B or 1, 1, T, width), at a frequency per coordinate pair."""
        if self._cos_and_sin is None:
            frequencies = base ** (-torch.arange(0, width, 2, device=self.ids.device) / width)
            angles = self.ids[:, None, :, None] * frequencies
            cos, sin = angles.cos(), angles.sin()
            self._cos_and_sin = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)
        return self._cos_and_sin


def rotate(x: Tensor, positions: Positions, base: float) -> Tensor:
    """Apply RoPE: rotate each pair of coordinates (a, b) to (a cos - b sin, b cos + a sin).

    The angle grows with the position, so the dot product of two rotated vectors depends on their distance.
    """
    width = x.shape[-1]
    cos, sin = positions.cos_and_sin(width, base)
    partner = x.roll(width // 2, -1)  # Coordinate i is paired with coordinate i + width / 2.
    return torch.addcmul(x * cos.to(x.dtype), partner, sin.to(x.dtype))
