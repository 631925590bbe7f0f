"""A trained model that a new run starts from, and how its weights get into that run's model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from engine.config import ModelSettings
from engine.data.marked import MarkedTokenizer
from engine.data.tokenizers import Tokenizer
from engine.errors import UserError
from engine.models.base import LanguageModel
from engine.models.build import build_model

PER_TOKEN = ("embedding.", "output.", "direct.")  # layers with a row for each token
NEW_ROW_SPREAD = 0.25  # as a share of the old rows' spread


@dataclass(frozen=True)
class Pretrained:
    source: str
    settings: ModelSettings
    tokenizer: Tokenizer
    weights: dict[str, Tensor]

    def model(self, settings: ModelSettings, tokenizer: Tokenizer) -> LanguageModel:
        """A copy, with new rows for the tokens that `tokenizer` adds. An earlier task's marks are dropped."""
        old = self.tokenizer.inner if isinstance(self.tokenizer, MarkedTokenizer) else self.tokenizer
        kept = len(old)
        model = blank_model(settings, len(tokenizer))
        weights = dict(self.weights)
        for name, weight in self.weights.items():
            if name.startswith(PER_TOKEN):
                weights[name] = _with_new_rows(weight[:kept].float(), len(tokenizer))
            elif name == "position.weight":
                weights[name] = weight[: settings.block_size]
        try:
            model.load_state_dict(weights)
        except RuntimeError:
            raise UserError(f"The weights of {self.source} do not fit its own settings.") from None
        if tokenizer.start >= kept:
            # A new start token begins as the old one, so the model reads on as it is used to.
            model.state_dict()["embedding.weight"][tokenizer.start] = weights["embedding.weight"][old.start]
        return model


def _with_new_rows(old: Tensor, size: int) -> Tensor:
    """Near the average row: GPT-2's logits are all far below zero, so a row of zeros would beat them all."""
    noise = torch.randn(size - len(old), *old.shape[1:])
    return torch.cat([old, old.mean(0) + NEW_ROW_SPREAD * old[:1000].std() * noise])


class _SkipInitialisers(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **(kwargs or {}))


def blank_model(settings: ModelSettings, vocab_size: int) -> LanguageModel:
    """For weights that are about to be loaded: drawing GPT-1's at random would take seconds."""
    with _SkipInitialisers():
        return build_model(settings, vocab_size)
