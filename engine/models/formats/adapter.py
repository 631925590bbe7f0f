"""The base class for converting between our GPT ("ours") and another library's format ("theirs")."""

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
# Every format requires these settings of our GPT to have one of these values.
PLAIN: dict[str, tuple[Any, ...]] = {
    "residual": (True,),
    "feed_forward": (True,),
    "qk_norm": (False,),
    "token_shift": (False,),
    "ngram_embeddings": (0, 1),
}


@dataclass(frozen=True)
class Link:
    """How one of our tensors is stored in the other format."""

    names: tuple[str, ...]  # There are several if the format splits the tensor, as with q, k and v.
    rows: tuple[int, ...] = ()  # If so, this is the number of rows in each.
    transposed: bool = False  # The format stores (in, out), where ours is (out, in).
    unused_rows: int = 0  # The format's tensor starts with this many extra rows.


class Adapter(ABC):
    model_type: str  # the format's name in config.json
    architecture: str  # the class that transformers loads the model as
    prefix: str  # This starts every tensor name but the output layer's. Some files leave it out.

    @abstractmethod
    def allowed(self, settings: Settings) -> dict[str, tuple[Any, ...]]:
        """Return the values that the format supports, for each setting that it restricts."""

    @abstractmethod
    def links(self, settings: Settings) -> dict[str, Link]:
        """Map the name of each of our tensors to its place in the format."""

    @abstractmethod
    def config(self, settings: Settings) -> dict[str, Any]:
        """Return the entries of config.json that are specific to this format."""

    def settings(self, config: Any) -> dict[str, Any] | None:
        """Turn a transformers config into our settings. Return None if our GPT cannot match it."""
        return None

    def obstacles(self, settings: Settings) -> tuple[str, ...]:
        """Return the settings that the format cannot express, each as `model.name = value`."""
        allowed = self.allowed(settings) | PLAIN
        unsupported = [name for name in allowed if getattr(settings, name) not in allowed[name]]
        return tuple(f"model.{name} = {json.dumps(getattr(settings, name))}" for name in unsupported)

    def their_config(self, settings: ModelSettings) -> dict[str, Any]:
        own = gpt_settings(settings)
        kind = {"model_type": self.model_type, "architectures": [self.architecture]}
        return kind | self.config(own) | {"tie_word_embeddings": own.tie_output, "dtype": "float32"}

    def their_weights(self, weights: Mapping[str, Tensor], settings: ModelSettings) -> Weights:
        """Convert our weights to the format. A bias that our model lacks is written as zeros."""
        theirs: Weights = {}
        for name, link in self._all_links(settings).items():
            ours = weights.get(name, torch.zeros(len(weights[name.replace(".bias", ".weight")])))
            ours = F.pad(ours, (0, 0, link.unused_rows, 0)) if link.unused_rows else ours
            parts = torch.split(ours, list(link.rows)) if link.rows else [ours.T if link.transposed else ours]
            theirs |= zip(link.names, parts, strict=True)
        return theirs

    def our_weights(self, weights: Mapping[str, Tensor], settings: ModelSettings) -> Weights:
        """Convert the format's weights to ours. A missing tensor raises KeyError."""
        bare = {name.removeprefix(self.prefix): weight for name, weight in weights.items()}
        ours = {}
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
    """Return the settings that GPT-1, GPT-2 and OPT all require."""
    return {
        "positions": ("learned",),
        "norm_type": ("layer",),
        "norm_eps": (1e-5,),
        "kv_heads": (settings.heads,),
    }


def gpt_settings(settings: ModelSettings) -> Settings:
    return cast(Settings, settings.resolved())
