"""From settings to a model."""

from collections.abc import Callable

from engine.config import ModelSettings
from engine.models.base import LanguageModel
from engine.models.bigram import Bigram
from engine.models.gpt import GPT
from engine.models.mlp import MLP

MODELS: dict[str, Callable[[ModelSettings, int], LanguageModel]] = {"bigram": Bigram, "mlp": MLP, "gpt": GPT}


def build_model(settings: ModelSettings, vocab_size: int) -> LanguageModel:
    return MODELS[settings.type](settings, vocab_size)
