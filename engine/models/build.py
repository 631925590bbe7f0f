"""From settings to a model, or to its size alone."""

import importlib
from collections import Counter
from functools import lru_cache
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from engine.config import ModelSettings
from engine.config.families import FAMILIES
from engine.errors import UserError
from engine.models.base import LanguageModel, SequenceModel
from engine.models.kernels import use_fast_kernels


def build_model(settings: ModelSettings, vocab_size: int, tokens_are_words: bool = False) -> LanguageModel:
    model = _construct(settings, vocab_size)
    model.initialise(tokens_are_words)
    use_fast_kernels(model)
    return model


def blank_model(settings: ModelSettings, vocab_size: int) -> LanguageModel:
    """For weights that are about to be loaded: drawing GPT-1's at random would take seconds."""
    with _SkipInitialisers():
        model = _construct(settings, vocab_size)
    use_fast_kernels(model)
    return model


@lru_cache(maxsize=4)
def skeleton(settings: ModelSettings, vocab_size: int) -> LanguageModel:
    """On torch's meta device, where weights have shapes but no memory. So any size can be asked about."""
    with torch.device("meta"), _SkipInitialisers():
        return _construct(settings, vocab_size)


def parameter_count(settings: ModelSettings, vocab_size: int) -> int:
    return sum(parameter.numel() for parameter in skeleton(settings, vocab_size).parameters())


def layer_sizes(settings: ModelSettings, vocab_size: int) -> list[tuple[str, int]]:
    """Parameters by layer. The blocks of a stack are added up: blocks.0.mlp and blocks.1.mlp are mlp."""
    sizes: Counter[str] = Counter()
    for name, parameter in skeleton(settings, vocab_size).named_parameters():
        path = name.split(".")
        sizes[path[2] if len(path) > 3 and path[1].isdigit() else path[0]] += parameter.numel()
    return list(sizes.items())


def floats_per_token(settings: ModelSettings, vocab_size: int, length: int) -> int:
    """Roughly how many activations a training step holds for each prediction, in sequences of `length`."""
    model = skeleton(settings, vocab_size)
    inner = [layer for part in model.parts().body for layer in part.modules()]
    # A layer keeps its input, its output, and what the next function makes of that.
    body = sum(layer.in_features + 2 * layer.out_features for layer in inner if isinstance(layer, nn.Linear))
    body += sum(2 * layer.normalized_shape[0] for layer in inner if isinstance(layer, nn.LayerNorm))
    if not settings.sequential:  # each prediction has a window of its own, with ids and embeddings
        body = 4 * body + 6 * settings.context
    return body + model.floats_per_pair() * length + 3 * vocab_size


def _construct(settings: ModelSettings, vocab_size: int) -> LanguageModel:
    family = getattr(importlib.import_module(f"engine.models.{settings.type}"), FAMILIES[settings.type])
    model: LanguageModel = family(settings.resolved(), vocab_size)
    if isinstance(model, SequenceModel) != settings.sequential:
        raise UserError(f"{family.__name__}: a SequenceModel, and only that, has sequential = True.")
    return model


class _SkipInitialisers(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **(kwargs or {}))
