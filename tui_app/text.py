"""Format text and numbers for display."""

import math
import re
from collections.abc import Mapping
from functools import cache

from rich.cells import cell_len

from engine.text import visible

NOT_ASCII = re.compile("[^\x00-\x7f]")
LOOK_ALIKES = {
    "-": "─━╌┄–—−▔╴╶╸╺",
    "|": "│┃┊┆▏▎▍▌▐▕▊",
    "+": "┌┐└┘├┤┬┴┼╭╮╰╯±✓",
    "o": "●",
    "*": "◆•▒▅",
    "#": "█▓▉▋▇▆■",
    ":": "░▃▄",
    ".": "·…",
    "_": "▁▂␣",
    "^": "▲↑⇧",
    "v": "▼↓▾",
    ">": "▶→❯▸",
    "<": "←",
    "x": "×✗",
    "$": "↵⏎",
    "=": "‖",
}
ASCII_FOR = {fancy: plain for plain, group in LOOK_ALIKES.items() for fancy in group}


def one_line(text: str) -> str:
    return visible(text).replace("\n", "↵")


def unescaped(typed: str) -> str:
    r"""Unescape typed text: \n becomes a line break, and \\n becomes a backslash and an n."""
    return re.sub(r"\\(\\?)n", lambda match: r"\n" if match[1] else "\n", typed)


def token_label(token: str) -> str:
    """Return a label for one token, with its white space made visible."""
    label = one_line(token).replace(" ", "␣")
    return label if cell_len(label) else ascii(token)[1:-1] or "␣"


def part_name(part: tuple[int, int | None]) -> str:
    block, head = part
    return f"block {block}" + ("" if head is None else f" head {head}")


def to_ascii(text: str) -> str:
    """Replace each character with similar ASCII of the same width."""
    return text if text.isascii() else NOT_ASCII.sub(lambda match: _look_alike(match[0]), text)


@cache
def _look_alike(character: str) -> str:
    if "\u2800" <= character <= "\u28ff":
        return " " if character == "\u2800" else "*"
    return ASCII_FOR.get(character, "?" * cell_len(character))


def figure(value: float | None, digits: int = 3) -> str:
    """Format a loss or a score. A huge value is written in scientific notation, to keep it short."""
    if value is None:
        return "–"
    return f"{value:.{digits}f}" if abs(value) < 1000 else f"{value:.2g}"


def named_figures(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {figure(value, 4)}" for name, value in metrics.items())


def brief(value: float) -> str:
    """Format a number in about five characters, to label the end of a scale."""
    if value == 0 or 0.01 <= abs(value) < 100:
        return f"{value:.2f}" if 0 < abs(value) < 1 else f"{value:.2g}"
    if 100 <= abs(value) < 1e4:
        return f"{value:.0f}"
    return f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e")


def compact(value: float) -> str:
    """Format a number with a suffix, so that 1500 becomes 1.5k."""
    if not math.isfinite(value) or abs(value) >= 1e12:
        return f"{value:.2g}"
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def duration(seconds: float) -> str:
    if seconds < 99.5:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 5970:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:,.0f} days"


def status_words(status: str, step: int, seconds_left: float | None) -> str:
    if status == "stopped" and not step:
        return "not started"
    return status + (f", {duration(seconds_left)} left" if seconds_left else "")
