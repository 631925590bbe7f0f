"""The last check on every line that the playground draws."""

from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

from tui_app.text import one_line


class ControlsFilter(LineFilter):
    """Spells out the control characters that a painter let through. The line keeps its width."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        spelled = [Segment(one_line(text), style) for text, style, _ in segments]
        if spelled == segments:
            return segments
        return Segment.adjust_line_length(spelled, Segment.get_line_length(segments))
