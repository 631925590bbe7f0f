"""The KV (key-value) cache. A token's keys and values never change, so sampling computes them only once."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from engine.models.base import Cache


class LayerCache:
    """One block's part of the KV cache. It also holds the last input of layers that look one token back."""

    def __init__(self) -> None:
        self.keys: Tensor | None = None  # (B, key/value heads, tokens so far, D)
        self.values: Tensor | None = None
        self._last_inputs: dict[nn.Module, Tensor] = {}

    def extend(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Append the new tokens' keys and values, and return those of all tokens so far."""
        if self.keys is not None and self.values is not None:
            k, v = torch.cat([self.keys, k], -2), torch.cat([self.values, v], -2)
        self.keys, self.values = k, v
        return k, v

    def previous(self, layer: nn.Module, x: Tensor) -> Tensor:
        """Shift `x` one position to the right. Position 0 gets the last input of this layer's last call."""
        previous = x.roll(1, 1)
        previous[:, 0] = self._last_inputs.get(layer, 0)
        self._last_inputs[layer] = x[:, -1]
        return previous


class KVCache(Cache):
    def __init__(self) -> None:
        self.layers: dict[int, LayerCache] = defaultdict(LayerCache)
        self.ngrams = LayerCache()  # The n-gram embeddings look back one token too.


class NoCache(LayerCache):
    """The cache used in training. It stores nothing, so a layer need not check whether it has a cache."""

    def extend(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        return k, v

    def previous(self, layer: nn.Module, x: Tensor) -> Tensor:
        return x.roll(1, 1)  # The last position wraps round to the first, which the caller multiplies by 0.
