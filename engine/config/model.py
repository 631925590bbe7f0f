"""The part of the [model] section that all families share."""

import math
from typing import Any, ClassVar, Self

from pydantic import field_validator

from engine.config.fields import OPTIONS, Section, Setting, setting

LONGEST_CONTEXT = 2**16


class ModelSettings(Section):
    """A family's file ends with a subclass called `Settings`, which adds its own."""

    name: ClassVar[str] = "A model"  # in a sentence: "An MLP"
    about: ClassVar[str] = ""  # for the help of model.type
    learns_by_gradient: ClassVar[bool] = True  # or else by counting, in a single step
    unused: ClassVar[frozenset[str]] = frozenset()  # those of the settings below that it ignores

    type: str = setting("mlp", "The family.", leads=True)
    block_size: int = setting(
        3, "The context: how many tokens the model sees.", leads=True, ge=1, le=LONGEST_CONTEXT
    )
    embedding_dim: int = setting(10, "Numbers per token; the width of a GPT.", leads=True, ge=1, le=2**16)
    hidden_size: int = setting(None, "Hidden units. Unset: 200.", leads=True, ge=1, le=2**24)
    dropout: float = setting(0.0, "Share of activations zeroed while training.", ge=0, lt=1)
    options: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)

    @field_validator("options")
    @classmethod
    def _plain_values(cls, options: dict[str, Any]) -> dict[str, Any]:
        """They are stored as TOML and as JSON. None unsets one."""
        for name, value in options.items():
            if not (name.isidentifier() and (value is None or is_plain(value))):
                raise ValueError(
                    f"{OPTIONS}{name} must be a finite number, true, false, text or a list of those."
                )
        return {name: value for name, value in sorted(options.items()) if value is not None}

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @property
    def family(self) -> str:
        return self.type

    @property
    def is_random(self) -> bool:
        """While it trains."""
        return self.dropout > 0

    @property
    def context(self) -> int:
        return self.block_size

    @property
    def title(self) -> str:
        return self.name

    def option_settings(self) -> dict[str, Setting]:
        """Only a user's own model has options."""
        return {}

    def implied(self) -> dict[str, Any]:
        """What each setting whose default is None comes to while it is unset."""
        return {"hidden_size": 200}

    def handicap(self, steps: float) -> str | None:
        """A setting that holds back a run of this length, whatever its rate or its size."""
        return None

    def exported(self) -> dict[str, Any]:
        """What someone needs to build the same model."""
        declared = type(self).__mro__[1]  # without the other families' settings
        assert issubclass(declared, ModelSettings)
        return self.resolved().model_dump(include=set(declared.model_fields) - self.unused - {"options"})

    def resolved(self) -> Self:
        """With nothing unset, which is how a model gets them."""
        return self.model_copy(update={k: v for k, v in self.implied().items() if getattr(self, k) is None})


def is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(is_plain, value))
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int | str)
