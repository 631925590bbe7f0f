"""Building a model from its settings, and measuring its size without allocating its weights."""

import importlib
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from engine.config import Config, ModelSettings
from engine.config.families import FAMILIES, PublishedSettings
from engine.config.own import OwnSettings
from engine.errors import UserError
from engine.fast import use_fast_kernels
from engine.memory import free_memory
from engine.models.base import LanguageModel, SequenceModel
from engine.user_code.adapter import OwnModel, construct
from engine.user_code.checks import check_model
from engine.user_code.loading import load_class

OWN_BYTES_PER_PARAMETER = 8  # a weight and its gradient


def build_model(settings: ModelSettings, vocab_size: int, tokens_are_words: bool = False) -> LanguageModel:
    if isinstance(settings, OwnSettings):
        return OwnModel(settings, vocab_size)  # It runs as written, with no faster kernels.
    model = _construct(settings, vocab_size)
    model.initialise(tokens_are_words)
    use_fast_kernels(model)
    return model


def blank_model(settings: ModelSettings, vocab_size: int) -> LanguageModel:
    """Build a model to load weights into. Random initialisation is skipped, since it can take seconds."""
    if isinstance(settings, OwnSettings):
        return OwnModel(settings, vocab_size)  # A user's __init__ may rely on its random initialisation.
    with _SkipInitialisers():
        model = _construct(settings, vocab_size)
    use_fast_kernels(model)
    return model


@lru_cache(maxsize=4)
def skeleton(settings: ModelSettings, vocab_size: int) -> LanguageModel:
    """Build a model on torch's meta device, where weights have shapes but take no memory."""
    if isinstance(settings, OwnSettings):
        return _own_skeleton(settings, vocab_size)
    with torch.device("meta"), _SkipInitialisers():
        return _construct(settings, vocab_size)


def _own_skeleton(settings: OwnSettings, vocab_size: int) -> LanguageModel:
    """A user's code may not run on the meta device, so build the real model if it fits in memory."""
    with torch.random.fork_rng(devices=[]):
        load_class(settings)
        size = 0
        with suppress(UserError, ValueError), torch.device("meta"), _SkipInitialisers():
            size = sum(weight.numel() for weight in construct(settings, vocab_size).parameters())
        if size * OWN_BYTES_PER_PARAMETER > free_memory():
            raise UserError(
                f"A model of {size:,} parameters does not fit in memory. Lower its model.options."
            )
        model = OwnModel(settings, vocab_size)
    for weight in model.parameters():
        weight.data = weight.new_zeros(()).expand_as(weight)  # This keeps the shape and frees the memory.
    return model


def check_user_model(config: Config, vocab_size: int) -> None:
    """Check a user's model before a new run trains. The built-in families have tests instead."""
    if isinstance(config.model, OwnSettings):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = OwnModel(config.model, vocab_size)
            if model.has_own_loss and config.train.label_smoothing:
                raise UserError(
                    f"train.label_smoothing has no effect: {config.model.title} has its own loss."
                )
            if config.model.checks:
                check_model(model)


def is_sequential(settings: ModelSettings, vocab_size: int) -> bool:
    return skeleton(settings, vocab_size).sequential


def supports_lora(settings: ModelSettings, vocab_size: int) -> bool:
    return skeleton(settings, vocab_size).supports_lora


def require_states(settings: ModelSettings, vocab_size: int) -> None:
    """Refuse a model that has no hidden states for a classification head to read."""
    if not isinstance(skeleton(settings, vocab_size), SequenceModel):
        raise UserError(
            f"{settings.name} cannot be fine-tuned on labels. That needs a built-in model with a state "
            'after every token, such as model.type = "gpt" or "gru".'
        )


def parameter_count(settings: ModelSettings, vocab_size: int) -> int:
    return sum(parameter.numel() for parameter in skeleton(settings, vocab_size).parameters())


def layer_sizes(settings: ModelSettings, vocab_size: int) -> list[tuple[str, int]]:
    """Count the parameters of each layer. Repeated blocks are added up, so blocks.0.mlp counts as mlp."""
    sizes: Counter[str] = Counter()
    for name, parameter in skeleton(settings, vocab_size).as_written.named_parameters():
        path = name.split(".")
        sizes[path[2] if len(path) > 3 and path[1].isdigit() else path[0]] += parameter.numel()
    return list(sizes.items())


def floats_per_token(settings: ModelSettings, vocab_size: int, length: int) -> int:
    """Estimate how many activations a training step holds for each prediction, in sequences of `length`."""
    model = skeleton(settings, vocab_size)
    inner = [layer for part in model.parts().body for layer in part.modules()]
    # For the backward pass, a linear layer stores its input, its output, and the activation of that output.
    body = sum(layer.in_features + 2 * layer.out_features for layer in inner if isinstance(layer, nn.Linear))
    body += sum(2 * each.normalized_shape[0] for each in inner if isinstance(each, nn.LayerNorm | nn.RMSNorm))
    if not model.sequential:  # Each prediction has its own window, with ids and embeddings.
        body = 4 * body + 6 * settings.context
    return body + model.extra_floats(length) + 3 * vocab_size


def _construct(settings: ModelSettings, vocab_size: int) -> LanguageModel:
    if isinstance(settings, PublishedSettings):
        from engine.models.published import PublishedModel

        return PublishedModel(settings, vocab_size)
    module, name = importlib.import_module(f"engine.models.{settings.type}"), FAMILIES[settings.type]
    if not hasattr(module, name):
        raise UserError(f"The list of families names {name}, but {module.__file__} has no such class.")
    model: LanguageModel = getattr(module, name)(settings.resolved(), vocab_size)
    return model


class _SkipInitialisers(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **(kwargs or {}))
