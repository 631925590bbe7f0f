"""The key-value cache. A token's keys and values never change, so sampling computes them only once."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from engine.models.base import Cache


class LayerCache:
    def __init__(self) -> None:
        self.keys: Tensor | None = None  # (B, H, tokens so far, D)
        self.values: Tensor | None = None
        self._last_inputs: dict[nn.Module, Tensor] = {}  # of each layer that looks one place back

    def extend(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Takes the new tokens' keys and values, and returns those of all tokens so far."""
        if self.keys is not None and self.values is not None:
            k, v = torch.cat([self.keys, k], -2), torch.cat([self.values, v], -2)
        self.keys, self.values = k, v
        return k, v

    def previous(self, shift: nn.Module, x: Tensor) -> Tensor:
        """Each position's predecessor in `x`. That of the first came with the call before."""
        previous = x.roll(1, 1)
        previous[:, 0] = self._last_inputs.get(shift, 0)
        self._last_inputs[shift] = x[:, -1]
        return previous


class KVCache(Cache):
    def __init__(self) -> None:
        self.layers: dict[int, LayerCache] = defaultdict(LayerCache)
        self.inputs = LayerCache()  # for what comes before the blocks


class NoCache(LayerCache):
    """For training. It keeps nothing, so that a layer need not ask whether it has a cache."""

    def extend(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        return k, v

    def previous(self, shift: nn.Module, x: Tensor) -> Tensor:
        return x.roll(1, 1)  # the last wraps round to the first place, whose share is zero
