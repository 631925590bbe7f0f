"""Lines in braille dots. The only module that knows plotext."""

from collections.abc import Sequence


def stroke(xs: Sequence[float], ys: Sequence[float], width: int, height: int) -> list[str]:
    """Rows of characters for a line through points of the unit square.

    A NaN or a far-off point aborts the process inside plotext, so any point outside the square is dropped.
    """
    import plotext  # a tenth of a second that the first frame need not wait for

    points = [(x, y) for x, y in zip(xs, ys, strict=True) if 0 <= x <= 1 and 0 <= y <= 1]
    if not points or width < 1 or height < 1:
        return []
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
