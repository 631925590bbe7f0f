"""How to sample."""

import unicodedata
from typing import Any, Self

from pydantic import field_validator, model_validator

from engine.config.data import ITEMS, RUNNING_TEXT
from engine.config.fields import Section, setting
from engine.config.root import check
from engine.sampling import MAX_TOKENS, TEMPERATURE, TOP_P

GREEDY = 1e-5  # a lower temperature counts as zero
FOR_ITEMS = ("new", "unique", "ends_with", "min_length", "max_length")
FOR_TEXT = ("stop", "repetition_penalty")


class SamplingSettings(Section):
    prompt: str = setting("", "Text to continue, or for a model of pairs to answer.")
    starts_with: str = setting("", "How each answer begins.")
    n: int | None = setting(None, "How many samples. Unset: 10 items, or one running text.", ge=1, le=10**6)
    temperature: float = setting(
        TEMPERATURE, "Below 1 is safer, above 1 wilder, 0 always the likeliest.", ge=0
    )
    top_k: int | None = setting(None, "Draw only from this many likeliest tokens.", ge=1)
    top_p: float = setting(TOP_P, "Draw only from the likeliest tokens that add up to this.", gt=0, le=1)
    max_tokens: int = setting(MAX_TOKENS, "The most tokens in one sample.", ge=1, le=10**7)
    seed: int | None = setting(None, "Unset: different samples each time.", ge=0, lt=2**63)
    new: bool = setting(False, "Keep only items that are not in the data.", only=ITEMS)
    unique: bool = setting(False, "Keep no item twice.", only=ITEMS)
    ends_with: str = setting("", "Keep only items with this ending.", only=ITEMS)
    min_length: int | None = setting(None, "The fewest characters, the start included.", only=ITEMS, ge=1)
    max_length: int | None = setting(None, "The most characters, the start included.", only=ITEMS, ge=1)
    stop: str = setting("", "The text ends just before this string.", only=RUNNING_TEXT)
    repetition_penalty: float = setting(
        1.0, "Above 1, repeats get less likely. Try 1.1.", only=RUNNING_TEXT, ge=1, le=100
    )

    @field_validator("prompt", "starts_with", "ends_with", "stop")
    @classmethod
    def _composed(cls, text: str) -> str:
        """As the data was, when it was read."""
        return unicodedata.normalize("NFC", text)

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        least = max(self.min_length or 0, len(self.starts_with), len(self.ends_with))
        if self.max_length is not None and self.max_length < least:
            raise ValueError(f"No item can have at most {self.max_length} characters, and at least {least}.")
        return self

    def for_continuing(self) -> "SamplingSettings":
        """To a model that answers no prompts, the prompt is how its text starts."""
        return sampling_settings(
            **self.model_dump() | {"prompt": "", "starts_with": self.prompt + self.starts_with}
        )

    @property
    def filters(self) -> list[str]:
        """The settings in force for which an item may be thrown away."""
        return [name for name in FOR_ITEMS if getattr(self, name)]

    @property
    def is_greedy(self) -> bool:
        return self.temperature < GREEDY or self.top_k == 1


def sampling_settings(**values: Any) -> SamplingSettings:
    return check(SamplingSettings, values)
