"""Small pieces of wording and of figures, for messages and files."""

import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

ARROW = " -> "  # between a prompt and its answer, where both are written as one text
# Controls, line and direction overrides, and the surrogates that stand for a file name's undecodable bytes.
INVISIBLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """`text` with its control characters spelled out, so that none reaches the terminal. Newlines stay."""
    return INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def visible_with_tabs(text: str) -> str:
    """For a file or a stream, where a tab is ordinary text. On a screen of ours it would break the layout."""
    return "\t".join(map(visible, text.split("\t")))


def unicode_escape(character: str) -> str:
    """In the form that TOML and Python both read."""
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def first_few(words: Sequence[str], most: int) -> str:
    """a, b, c and 4 more"""
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def significant(value: float, digits: int) -> float:
    """Rounded to that many digits, however large or small it is."""
    return float(f"{value:.{digits}g}")


def by_number(name: object) -> list[str]:
    """A sorting key that puts run-2 before run-10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", str(name))]


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def near_miss(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close.

    A mapping gives, for each known word, the one to suggest.
    """
    words = list(known)
    for match in get_close_matches(word, words, n=1) or get_close_matches(word.lower(), words, n=1):
        return f" Did you mean {known[match] if isinstance(known, Mapping) else match}?"
    return ""


def shell_quoted(word: object) -> str:
    """One word of a command that we suggest, as this platform's shells read it."""
    text = str(word)
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w./\\:=+-]+", text):
        return text
    # cmd knows only double quotes, and a backslash before one would escape it.
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", text).replace('"', '""') + '"'
