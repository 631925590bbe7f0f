"""Helpers that format words and numbers for messages and files."""

import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

ARROW = " -> "  # This separates a prompt from its answer when both are written as one text.
# This matches control characters, line separators, direction overrides, and a file name's undecodable bytes.
INVISIBLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Escape every control character except the newline, so that none reaches the terminal."""
    return INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def visible_with_tabs(text: str) -> str:
    """Do the same as `visible` but keep tabs, which are harmless in a file or a pipe."""
    return "\t".join(map(visible, text.split("\t")))


def unicode_escape(character: str) -> str:
    """Escape a character in the form that both TOML and Python read."""
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def first_few(words: Sequence[str], most: int) -> str:
    """Join at most `most` words, as in "a, b, c and 4 more"."""
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def by_number(name: object) -> list[str]:
    """Return a sort key that puts run-2 before run-10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", str(name))]


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def near_miss(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" to append to a message, or nothing if no known word is close.

    If `known` is a mapping, the closest key's value is suggested.
    """
    words = list(known)
    for match in get_close_matches(word, words, n=1) or get_close_matches(word.lower(), words, n=1):
        return f" Did you mean {known[match] if isinstance(known, Mapping) else match}?"
    return ""


def shell_quoted(word: object) -> str:
    """Quote one word of a suggested command for this platform's shell."""
    text = str(word)
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w./\\:=+-]+", text):
        return text
    # cmd knows only double quotes, and a backslash before one would escape it.
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", text).replace('"', '""') + '"'
