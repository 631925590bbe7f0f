"""The forms in which transformers stores a GPT. Each has one adapter, which serves both directions."""

from collections.abc import Mapping
from typing import Any

from engine.config import ModelSettings
from engine.errors import UserError
from engine.models.formats.adapter import Adapter, gpt_settings
from engine.models.formats.llama import Llama
from engine.models.formats.openai import GPT1, GPT2
from engine.models.formats.opt import OPT

ADAPTERS: tuple[Adapter, ...] = (GPT2(), GPT1(), OPT(), Llama())  # an export takes the first that fits


def adapter_for(settings: ModelSettings) -> Adapter | None:
    if settings.type != "gpt":
        return None
    return next((each for each in ADAPTERS if not each.obstacles(gpt_settings(settings))), None)


def obstacles(settings: ModelSettings, adapters: tuple[Adapter, ...] = ADAPTERS) -> tuple[str, ...]:
    """The fewest settings that would have to change for one of the adapters to fit."""
    if settings.type != "gpt":
        return (f'model.type = "{settings.type}"',)
    return min((each.obstacles(gpt_settings(settings)) for each in adapters), key=len)


def adapter_of(config: Mapping[str, Any], source: str) -> Adapter:
    """From the contents of a config.json."""
    for adapter in ADAPTERS:
        if adapter.model_type == config.get("model_type") and adapter.reads_published:
            return adapter
    raise UserError(
        f"{source} is a model of type {config.get('model_type')!r}. Only the types openai-gpt, gpt2 and "
        "llama load, such as hf:distilbert/distilgpt2 or hf:HuggingFaceTB/SmolLM2-135M-Instruct."
    )
