"""Lines in braille dots. The only module that knows plotext."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby


def stroke(xs: Sequence[float], ys: Sequence[float], width: int, height: int) -> list[str]:
    """Rows of characters for a line through points of the unit square.

    A NaN or a far-off point aborts the process inside plotext, so any point outside the square is dropped.
    """
    points = [
        (_dot(x, 2 * width), _dot(y, 4 * height))
        for x, y in zip(xs, ys, strict=True)
        if 0 <= x <= 1 and 0 <= y <= 1 and width > 0 and height > 0
    ]
    # Each point costs several calls that hand the GIL to the trainer, so a level stretch keeps only its ends.
    corners: list[tuple[float, float]] = []
    for _, level in groupby(points, key=lambda point: point[1]):
        first, *rest = level
        corners += [first, *rest[-1:]]
    return _draw(tuple(corners), width, height) if corners else []


def _dot(share: float, dots: int) -> float:
    """The middle of the dot that `share` falls in."""
    return (min(int(share * dots), dots - 1) + 0.5) / dots


@lru_cache(maxsize=32)
def _draw(points: tuple[tuple[float, float], ...], width: int, height: int) -> list[str]:
    import plotext  # a tenth of a second that the first frame need not wait for

    figure = plotext.figure
    plotext.terminal.limit(False, False)
    figure.clear()
    figure.theme("colorless")
    figure.plot_size(width, height)
    figure.axes(False)
    for axis in "xy":
        ruler = figure.ruler(axis)
        ruler.frequency(0)
        ruler.alignment(lim="edge")
        ruler.lim(0, 1)
    signal = figure.signal(*map(list, zip(*points, strict=True)), marker="braille")
    signal.lines()
    figure.draw(signal)
    rows: list[str] = figure.build().string(colorless=True).splitlines()
    return rows
