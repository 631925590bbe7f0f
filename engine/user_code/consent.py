"""Consent to run a model's Python code, since a config file or a run folder may have come from anyone.

Consent applies to the code's exact text, in any file. An empty file in the cache folder records it.
"""

from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from engine.atomic import write_text
from engine.config import ModelSettings
from engine.config.exercises import unsolved
from engine.config.own import OwnSettings, read_code
from engine.data.sources import cache_folder
from engine.errors import UserError

_given: set[Path] = set()  # Consent is also kept in memory, since the cache may be read-only.
_blanket_consents = 0  # This counts the open `trusting` blocks in which all code is trusted.


class UntrustedCodeError(UserError):
    def __init__(self, model: OwnSettings, how_to_agree: str = "add --trust-code") -> None:
        self.model = model
        super().__init__(
            f"{model.title} is Python code that you have not agreed to run. It could do anything "
            f"that you can. Read {readable_copy(model)} and, if you trust it, {how_to_agree}. "
            "That is remembered."
        )


def trust(model: ModelSettings) -> None:
    """Record consent to run this model's code. A built-in model type needs none."""
    if isinstance(model, OwnSettings):
        _given.add(marker := _marker(model))
        with suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def trust_if_named(keys: Container[str], model: ModelSettings) -> None:
    """`keys` are the settings that the user gave. Setting model.type to a file is consent to run it."""
    if "model.type" in keys:
        trust(model)


def is_trusted(model: ModelSettings) -> bool:
    if not isinstance(model, OwnSettings) or (model.exercise and model.code == unsolved(model.exercise)):
        return True  # The code is built in, or is an exercise that has not been edited.
    return (marker := _marker(model)) in _given or marker.exists()


def require_trust(model: ModelSettings) -> None:
    if _blanket_consents:
        trust(model)
    if isinstance(model, OwnSettings) and not is_trusted(model):
        raise UntrustedCodeError(model)


@contextmanager
def trusting(is_given: bool = True, how_to_agree: str = "") -> Iterator[None]:
    """If `is_given`, trust any code that is loaded inside the `with` block, such as a model to fine-tune.

    Otherwise untrusted code is refused. `how_to_agree` replaces the refusal's advice to add --trust-code.
    """
    global _blanket_consents
    _blanket_consents += is_given
    try:
        yield
    except UntrustedCodeError as error:
        if not how_to_agree:
            raise
        raise UntrustedCodeError(error.model, how_to_agree) from None
    finally:
        _blanket_consents -= is_given


def readable_copy(model: OwnSettings) -> Path:
    """Return a file with the exact text that would run. The model's own file may have changed since."""
    with suppress(UserError, OSError):
        if read_code(model.file) == model.code:
            return model.file
    copy = cache_folder() / "to-read" / f"{model.digest[:16]}.py.txt"
    copy.parent.mkdir(parents=True, exist_ok=True)
    write_text(copy, model.code)
    return copy


def _marker(model: OwnSettings) -> Path:
    return cache_folder() / "trusted" / model.digest
