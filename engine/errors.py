"""Failures that the user can put right."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class UserError(Exception):
    """Its message names the cause, and is shown without a traceback."""


def near_miss(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close.

    A mapping gives, for each known word, the one to suggest.
    """
    words = list(known)
    for match in get_close_matches(word, words, n=1) or get_close_matches(word.lower(), words, n=1):
        return f" Did you mean {known[match] if isinstance(known, Mapping) else match}?"
    return ""


def require_utf8_name(path: object) -> None:
    """TOML and safetensors cannot spell any other."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise UserError(f"The name {path} is not UTF-8. Rename it, or use a UTF-8 locale.") from None


def explain(error: BaseException) -> str | None:
    """A message for a failure that is no bug of ours; None for any other."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    # torch reports a failed allocation as a RuntimeError, worded differently on each device.
    wordings = ("out of memory", "can't allocate memory", "not enough memory", "std::bad_alloc")
    if isinstance(error, MemoryError) or any(wording in str(error) for wording in wordings):
        return "Out of memory. Lower train.batch_size, raise train.accumulate, or use a smaller model."
    if "No working C++ compiler" in str(error):
        return "train.compile needs a C++ compiler, and none was found. Use --set train.compile=false."
    return None
