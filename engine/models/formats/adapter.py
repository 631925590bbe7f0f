"""What an adapter says about a format, and how weights are converted from that."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from engine.config import ModelSettings
from engine.config.gpt import Settings

Weights = dict[str, Tensor]
# No format has a place for any other value of these.
PLAIN: dict[str, tuple[Any, ...]] = {
    "residual": (True,),
    "feed_forward": (True,),
    "qk_norm": (False,),
    "token_shift": (False,),
    "ngram_embeddings": (0, 1),
}


@dataclass(frozen=True)
class Link:
    """Where one of our tensors is among theirs."""

    names: tuple[str, ...]  # several, if they keep apart what we stack
    rows: tuple[int, ...] = ()  # of each of those
    transposed: bool = False  # stored [in, out], where ours is [out, in]
    unused_rows: int = 0  # at the top of theirs


class Adapter(ABC):
    model_type: str
    architecture: str
    prefix: str  # of all names but the output layer's; some files leave it out

    @abstractmethod
    def allowed(self, settings: Settings) -> dict[str, tuple[Any, ...]]:
        """The values that the format can hold, for each switch that matters to it."""

    @abstractmethod
    def links(self, settings: Settings) -> dict[str, Link]:
        """By our name."""

    @abstractmethod
    def config(self, settings: Settings) -> dict[str, Any]:
        """What is its own in config.json."""

    def settings(self, config: Any) -> dict[str, Any] | None:
        """The reverse, from transformers' configuration object. None if our GPT cannot follow that."""
        return None

    def obstacles(self, settings: Settings) -> tuple[str, ...]:
        allowed = self.allowed(settings) | PLAIN
        found = {name: value for name in allowed if (value := getattr(settings, name)) not in allowed[name]}
        return tuple(f"model.{name} = {json.dumps(value)}" for name, value in found.items())

    def their_config(self, settings: ModelSettings) -> dict[str, Any]:
        own = gpt_settings(settings)
        kind = {"model_type": self.model_type, "architectures": [self.architecture]}
        return kind | self.config(own) | {"tie_word_embeddings": own.tie_output, "dtype": "float32"}

    def their_weights(self, weights: Mapping[str, Tensor], settings: ModelSettings) -> Weights:
        """A bias that we lack is written as zeros."""
        theirs: Weights = {}
        for name, link in self._all_links(settings).items():
            ours = weights.get(name, torch.zeros(len(weights[name.replace(".bias", ".weight")])))
            ours = F.pad(ours, (0, 0, link.unused_rows, 0)) if link.unused_rows else ours
            parts = torch.split(ours, list(link.rows)) if link.rows else [ours.T if link.transposed else ours]
            theirs |= zip(link.names, parts, strict=True)
        return theirs

    def our_weights(self, weights: Mapping[str, Tensor], settings: ModelSettings) -> Weights:
        """Raises KeyError for a missing one."""
        bare, ours = {name.removeprefix(self.prefix): weight for name, weight in weights.items()}, {}
        for name, link in self._all_links(settings).items():
            if gpt_settings(settings).bias or not name.endswith(".bias"):
                parts = [bare[theirs.removeprefix(self.prefix)] for theirs in link.names]
                whole = (torch.cat(parts) if link.rows else parts[0])[link.unused_rows :]
                ours[name] = whole.T if link.transposed else whole
        return ours

    def _all_links(self, settings: ModelSettings) -> dict[str, Link]:
        own = gpt_settings(settings)
        return self.links(own) | ({} if own.tie_output else {"output.weight": Link(("lm_head.weight",))})


def before_llama(settings: Settings) -> dict[str, tuple[Any, ...]]:
    """What the older formats all require."""
    return {
        "positions": ("learned",),
        "norm_type": ("layer",),
        "norm_eps": (1e-5,),
        "kv_heads": (settings.heads,),
    }


def gpt_settings(settings: ModelSettings) -> Settings:
    return cast(Settings, settings.resolved())
