"""The part of the [model] section that all families share."""

from typing import Any, ClassVar, Self

from engine.config.fields import Section, setting


class ModelSettings(Section):
    """A family's file ends with a subclass called `Settings`, which adds its own."""

    name: ClassVar[str] = "A model"  # in a sentence: "An MLP"
    about: ClassVar[str] = ""  # for the help of model.type
    learns_by_gradient: ClassVar[bool] = True  # or else by counting, in a single step
    sequential: ClassVar[bool] = False  # predicts after every token, and not once after a window of them
    unused: ClassVar[frozenset[str]] = frozenset()  # those of the settings below that it ignores

    type: str = setting("mlp", "The family.")
    block_size: int = setting(3, "The context: how many tokens the model sees.", ge=1, le=2**16)
    embedding_dim: int = setting(10, "Numbers per token; a GPT's width.", ge=1, le=2**16)
    hidden_size: int = setting(None, "Hidden units. Unset: 200, or 4 times a GPT's width.", ge=1, le=2**24)
    dropout: float = setting(0.0, "Share of activations zeroed while training.", ge=0, lt=1)

    @property
    def context(self) -> int:
        return self.block_size

    @property
    def title(self) -> str:
        return self.name

    def implied(self) -> dict[str, Any]:
        """What each setting whose default is None comes to while it is unset."""
        return {"hidden_size": 200}

    def resolved(self) -> Self:
        """With nothing unset, which is how a model gets them."""
        return self.model_copy(update={k: v for k, v in self.implied().items() if getattr(self, k) is None})
