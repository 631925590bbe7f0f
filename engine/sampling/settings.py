"""The validated options of one request for samples."""

import unicodedata
from typing import Any, Self

from pydantic import field_validator, model_validator

from engine.config.data import ITEMS, RUNNING_TEXT
from engine.config.fields import Section, setting
from engine.config.root import check
from engine.sampling import SAMPLING_OPTIONS

GREEDY = 1e-5  # A lower temperature than this counts as zero.
FOR_ITEMS = ("new", "unique", "ends_with", "min_length", "max_length")  # An item is one entry of a list.


def _option(name: str, **rules: Any) -> Any:
    return setting(SAMPLING_OPTIONS[name].default, SAMPLING_OPTIONS[name].help, **rules)


class SamplingSettings(Section):
    prompt: str = _option("prompt")
    starts_with: str = _option("starts_with")
    n: int | None = _option("n", ge=1, le=10**6)
    temperature: float = _option("temperature", ge=0)
    top_k: int | None = _option("top_k", ge=1)
    top_p: float = _option("top_p", gt=0, le=1)
    max_tokens: int = _option("max_tokens", ge=1, le=10**7)
    seed: int | None = _option("seed", ge=0, lt=2**63)
    new: bool = _option("new", only=ITEMS)
    unique: bool = _option("unique", only=ITEMS)
    ends_with: str = _option("ends_with", only=ITEMS)
    min_length: int | None = _option("min_length", only=ITEMS, ge=1)
    max_length: int | None = _option("max_length", only=ITEMS, ge=1)
    stop: str = _option("stop", only=RUNNING_TEXT)
    repetition_penalty: float = _option("repetition_penalty", only=RUNNING_TEXT, ge=1, le=100)

    @field_validator("prompt", "starts_with", "ends_with", "stop")
    @classmethod
    def _normalised(cls, text: str) -> str:
        """Apply the same Unicode normalisation that the data got when it was read."""
        return unicodedata.normalize("NFC", text)

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        least = max(self.min_length or 0, len(self.starts_with), len(self.ends_with))
        if self.max_length is not None and self.max_length < least:
            raise ValueError(f"No item can have at most {self.max_length} characters, and at least {least}.")
        return self

    def for_continuing(self) -> "SamplingSettings":
        """Move the prompt into `starts_with`, for a model that continues text and does not answer it."""
        moved = {"prompt": "", "starts_with": self.prompt + self.starts_with}
        return sampling_settings(**self.model_dump() | moved)

    @property
    def filters(self) -> list[str]:
        """The names of the options in force that can reject an item."""
        return [name for name in FOR_ITEMS if getattr(self, name)]

    @property
    def is_greedy(self) -> bool:
        return self.temperature < GREEDY or self.top_k == 1


def sampling_settings(**values: Any) -> SamplingSettings:
    return check(SamplingSettings, values)
