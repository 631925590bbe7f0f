"""Holds a pretrained model (the "base"), and loads its weights into the model of a fine-tuning run."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from engine.config import ModelSettings
from engine.config.finetune import BaseIdentity
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.factory import blank_model
from engine.models.base import LanguageModel, parameters_of

NEW_ROW_SPREAD = 0.25  # A new embedding's standard deviation, as a share of the old embeddings'.


@dataclass(frozen=True)
class Pretrained:
    source: str
    settings: ModelSettings
    tokenizer: Tokenizer
    weights: dict[str, Tensor]
    revision: str | None = None  # The commit on the hub.
    stored: Mapping[str, Tensor] = field(default_factory=dict)  # `identity` hashes these saved tensors.

    def identity(self, named: str) -> BaseIdentity:
        sha256 = hashlib.sha256()
        for name, tensor in sorted(self.stored.items()):
            sha256.update(name.encode())
            sha256.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
        return BaseIdentity(
            named=named, source=self.source, revision=self.revision, sha256=sha256.hexdigest()
        )

    def shared_tokens(self, tokenizer: Tokenizer) -> int:
        """Return how many tokens keep their embeddings. A run's saved tokenizer may lack some base tokens."""
        return min(len(self.tokenizer.plain), len(tokenizer.plain))

    def model(self, settings: ModelSettings, tokenizer: Tokenizer) -> LanguageModel:
        """Build a model with these weights. The special tokens of `tokenizer` replace those of the base."""
        old, kept = self.tokenizer.plain, self.shared_tokens(tokenizer)  # `plain` lacks a task's tokens.
        model = blank_model(settings, len(tokenizer))
        parts = model.parts()
        per_token = parameters_of(parts.embedding, *parts.outputs)
        weights = dict(self.weights)
        try:
            for name, parameter in model.named_parameters():
                if parameter in per_token:
                    weights[name] = _with_new_rows(weights[name][:kept].float(), len(tokenizer))
                    for mark in tokenizer.added.keys() & self.tokenizer.added.keys():  # special tokens
                        weights[name][tokenizer.added[mark]] = self.weights[name][self.tokenizer.added[mark]]
                elif parameter in parameters_of(parts.position):
                    weights[name] = weights[name][: len(parameter)]
            model.load_state_dict(weights)
        except (KeyError, RuntimeError):
            raise UserError(f"The weights of {self.source} do not fit its own settings.") from None
        if parts.embedding is not None and tokenizer.start >= kept:
            # A new start token gets the old one's embedding, so that the model's input begins as before.
            table = parts.embedding.weight.detach()
            table[tokenizer.start] = table[old.start]
        return model


def _with_new_rows(old: Tensor, size: int) -> Tensor:
    """Add embeddings near the mean. A zero row gives a logit of 0, far above all of GPT-2's real logits."""
    noise = torch.randn(size - len(old), *old.shape[1:])
    return torch.cat([old, old.mean(0) + NEW_ROW_SPREAD * old[:1000].std() * noise])
