"""How to sample."""

from typing import Any

from engine.config.fields import Section, setting
from engine.config.root import check
from engine.sampling import MAX_TOKENS, TEMPERATURE, TOP_P


class SamplingSettings(Section):
    prompt: str = setting("", "Text to continue.")
    n: int | None = setting(None, "How many samples. Unset: 10 items, or one running text.", ge=1, le=10**6)
    temperature: float = setting(
        TEMPERATURE, "Below 1 is safer, above 1 wilder, 0 always the likeliest.", ge=0
    )
    top_k: int | None = setting(None, "Draw only from this many likeliest tokens.", ge=1)
    top_p: float = setting(TOP_P, "Draw only from the likeliest tokens that add up to this.", gt=0, le=1)
    max_tokens: int = setting(MAX_TOKENS, "The most tokens in one sample.", ge=1, le=10**7)
    seed: int | None = setting(None, "Unset: different samples each time.", ge=0, lt=2**63)


def sampling_settings(**values: Any) -> SamplingSettings:
    return check(SamplingSettings, values)
