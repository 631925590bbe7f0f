"""The forms in which transformers stores a GPT. Each has one adapter, which serves both directions."""

from engine.config import ModelSettings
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
