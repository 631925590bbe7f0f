"""The settings in [model] that all families (MLP, GPT and so on) share."""

import math
from typing import Any, ClassVar, Self

from pydantic import field_validator

from engine.config.fields import OPTIONS, Section, Setting, setting

LONGEST_CONTEXT = 2**16


class ModelSettings(Section):
    """Each model's file ends with a subclass called `Settings`, which adds that family's settings."""

    name: ClassVar[str] = "A model"  # This starts a sentence, as in "An MLP".
    about: ClassVar[str] = ""  # This goes into the help of model.type.
    learns_by_gradient: ClassVar[bool] = True  # Otherwise it learns by counting, in a single step.
    unused: ClassVar[frozenset[str]] = frozenset()  # The family ignores these of the settings below.

    type: str = setting("mlp", "The model family.", basic=True)
    block_size: int = setting(
        3, "The context length: how many tokens the model sees.", basic=True, ge=1, le=LONGEST_CONTEXT
    )
    embedding_dim: int = setting(10, "Embedding size, and a GPT's width.", basic=True, ge=1, le=2**16)
    hidden_size: int = setting(None, "The number of hidden units. Unset: 200.", basic=True, ge=1, le=2**24)
    dropout: float = setting(0.0, "The fraction of activations that dropout zeroes in training.", ge=0, lt=1)
    options: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)

    @field_validator("options")
    @classmethod
    def _plain_values(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Allow only values that both TOML and JSON can store. None unsets an option."""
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
        """Whether the forward pass uses random numbers during training."""
        return self.dropout > 0

    @property
    def context(self) -> int:
        return self.block_size

    @property
    def title(self) -> str:
        return self.name

    def option_settings(self) -> dict[str, Setting]:
        """Describe the options, which are the __init__ arguments of a user's own model. Others have none."""
        return {}

    def implied(self) -> dict[str, Any]:
        """Return the value that each setting with a default of None takes while it is unset."""
        return {"hidden_size": 200}

    def known_problem(self, steps: float) -> str | None:
        """Explain any setting that would hold back a run of this many steps, whatever its learning rate."""
        return None

    def exported(self) -> dict[str, Any]:
        """Return the settings that someone needs to build the same model."""
        declared = type(self).__mro__[1]  # This is the family's class, without the other families' settings.
        assert issubclass(declared, ModelSettings)
        return self.resolved().model_dump(include=set(declared.model_fields) - self.unused - {"options"})

    def resolved(self) -> Self:
        """Return a copy with every unset value filled in. This is what a model is built from."""
        return self.model_copy(update={k: v for k, v in self.implied().items() if getattr(self, k) is None})


class RecurrentSettings(ModelSettings):
    layers: int = setting(1, "The number of stacked recurrent layers.", basic=True, ge=1, le=1024)


def is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(is_plain, value))
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int | str)
