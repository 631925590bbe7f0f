"""Converting our GPT to and from the formats of the transformers library. Each format has one adapter."""

from typing import Any

from engine.config import ModelSettings
from engine.config.families import PublishedSettings
from engine.models.base import LanguageModel
from engine.models.formats.adapter import Adapter, Weights, gpt_settings
from engine.models.formats.llama import Llama
from engine.models.formats.openai import GPT1, GPT2, OPT

ADAPTERS: tuple[Adapter, ...] = (GPT2(), GPT1(), OPT(), Llama())  # An export uses the first that fits.


def adapter_for(settings: ModelSettings) -> Adapter | None:
    if settings.type != "gpt":
        return None
    return next((each for each in ADAPTERS if not each.obstacles(gpt_settings(settings))), None)


def in_transformers(model: LanguageModel) -> tuple[dict[str, Any], Weights] | None:
    """Return the config.json and weights from which transformers builds the same model, or None."""
    settings, weights = model.settings, model.as_written.state_dict()
    if adapter := adapter_for(settings):
        return adapter.their_config(settings), adapter.their_weights(weights, settings)
    if isinstance(settings, PublishedSettings):
        net: Any = model.as_written
        return net.config.to_diff_dict() | {"architectures": [type(net).__name__]}, weights
    return None


def obstacles(settings: ModelSettings, adapters: tuple[Adapter, ...] = ADAPTERS) -> tuple[str, ...]:
    """Return the smallest set of settings that would have to change for one of the adapters to fit."""
    if settings.type != "gpt":
        return (f'model.type = "{settings.type}"',)
    return min((each.obstacles(gpt_settings(settings)) for each in adapters), key=len)
