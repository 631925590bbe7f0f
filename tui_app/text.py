"""Text and numbers as they are shown to a person."""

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


def as_meant(typed: str) -> str:
    r"""Text from a field or an option, where \n is a line break, and \\n those two characters."""
    return re.sub(r"\\(\\?)n", lambda match: r"\n" if match[1] else "\n", typed)


def token_label(token: str) -> str:
    """A token on its own, where white space would not be seen."""
    label = one_line(token).replace(" ", "␣")
    return label if cell_len(label) else ascii(token)[1:-1] or "␣"


def part_name(part: tuple[int, int | None]) -> str:
    block, head = part
    return f"block {block}" + ("" if head is None else f" head {head}")


def to_ascii(text: str) -> str:
    """The nearest ASCII, in as many cells."""
    return text if text.isascii() else NOT_ASCII.sub(lambda match: _look_alike(match[0]), text)


@cache
def _look_alike(character: str) -> str:
    if "\u2800" <= character <= "\u28ff":
        return " " if character == "\u2800" else "*"
    return ASCII_FOR.get(character, "?" * cell_len(character))


def figure(value: float | None, digits: int = 3) -> str:
    """A loss or a score, kept short however wild it is."""
    if value is None:
        return "–"
    return f"{value:.{digits}f}" if abs(value) < 1000 else f"{value:.2g}"


def named_figures(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {figure(value, 4)}" for name, value in metrics.items())


def brief(value: float) -> str:
    """In five characters or so, for the end of a scale."""
    if value == 0 or 0.01 <= abs(value) < 100:
        return f"{value:.2f}" if 0 < abs(value) < 1 else f"{value:.2g}"
    return (
        f"{value:.0f}" if 100 <= abs(value) < 1e4 else f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e")
    )


def compact(value: float) -> str:
    """1500 as 1.5k."""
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
    """For a list of runs."""
    if status == "stopped" and not step:
        return "not started"
    return status + (f", {duration(seconds_left)} left" if seconds_left else "")
