"""The dark and light themes, and the filters that every drawn line passes through."""

from rich.segment import Segment
from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import Theme

from tui_app.text import one_line, to_ascii


def _theme(
    name: str, background: str, foreground: str, faint: str, named: str
) -> tuple[Theme, TerminalTheme]:
    """Build a theme. `named` lists the terminal's colours from black to cyan; black is the panels' shade."""
    colours = named.split()
    shade, red, green, yellow, blue, magenta, _ = colours
    theme = Theme(
        name,
        primary=blue,
        secondary=magenta,
        accent=blue,
        warning=yellow,
        error=red,
        success=green,
        foreground=foreground,
        background=background,
        surface=shade,
        panel=shade,
        dark=name == "dark",
        variables={"border-blurred": faint},
    )
    normal = [Color.parse(colour).rgb for colour in (*colours, foreground)]
    bright = [Color.parse(faint).rgb, *normal[1:]]
    return theme, TerminalTheme(Color.parse(background).rgb, normal[-1], normal, bright)


DARK, DARK_COLOURS = _theme(
    "dark", "#12151d", "#dde2ee", "#525b73", "#232938 #ff7b86 #8fd98a #ffc86b #82aaff #c9a0f5 #56d6dc"
)
LIGHT, LIGHT_COLOURS = _theme(
    "light", "#fcfbf7", "#1b1f29", "#a3a8b4", "#e9e8e2 #c22838 #23782b #b05c00 #2356c7 #8340bd #00778a"
)


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(text), style, control) for text, style, control in segments]


class ControlsFilter(LineFilter):
    """A filter that spells out any control characters in a line, and keeps the line's width."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        spelled = [Segment(one_line(text), style) for text, style, _ in segments]
        if spelled == segments:
            return segments
        return Segment.adjust_line_length(spelled, Segment.get_line_length(segments))
