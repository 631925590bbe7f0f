"""Where each token of a forward pass sits: which others it may see, and how far rotary positions turn it."""

import math

import torch
from torch import Tensor


class Positions:
    """Worked out once for all blocks. S counts the `earlier` tokens, which are cached, and the T new ones."""

    def __init__(self, tokens: Tensor, index: Tensor | None, earlier: int) -> None:
        self.is_plain = index is None and not earlier  # each row is one whole sequence
        self._is_packed = index is not None
        self._columns = torch.arange(earlier + tokens.shape[1], device=tokens.device)  # (S,)
        self._rows = self._columns[earlier:]  # (T,)
        # (B or 1, T): each token's place in its own sequence. Short sequences are packed several to a row.
        self.index = self._rows[None] if index is None else index
        self._mask: Tensor | None = None
        self._turns: tuple[Tensor, Tensor] | None = None

    @property
    def mask(self) -> Tensor:
        """(B or 1, 1, T, S). A token sees itself and those before it, but only in its own sequence."""
        if self._mask is None:
            hidden = (self._columns > self._rows[:, None])[None]  # (1, T, S): the future
            if self._is_packed:  # once another token has taken its place, a token is out of sight for good
                replaced = hidden.mT & (self.index[:, :, None] <= self.index[:, None, :])
                hidden = hidden | (replaced.cumsum(1) > 0)
            self._mask = torch.where(hidden, -math.inf, 0.0).unsqueeze(1)
        return self._mask

    def cos_and_sin(self, width: int, base: float) -> tuple[Tensor, Tensor]:
        """Of each token's angles, each (B or 1, 1, T, width). Some pairs turn quickly, and others slowly."""
        if self._turns is None:
            speeds = base ** (-torch.arange(0, width, 2, device=self.index.device) / width)
            angles = self.index[:, None, :, None] * speeds
            cos, sin = angles.cos(), angles.sin()
            self._turns = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)  # see `rotate`
        return self._turns


def rotate(x: Tensor, where: Positions, base: float) -> Tensor:
    """Turns each pair of coordinates (a, b) into (a cos - b sin, b cos + a sin).

    The angle grows with the position, so the dot product of two turned vectors depends on their distance.
    """
    width = x.shape[-1]
    cos, sin = where.cos_and_sin(width, base)
    partner = x.roll(width // 2, -1)  # a coordinate is paired with the one half a width away
    return torch.addcmul(x * cos.to(x.dtype), partner, sin.to(x.dtype))
