"""The Inside pane's views that have a part for every layer."""

import math
from collections.abc import Sequence

from rich.text import Text

from engine.pictures import Histogram, LayerHealth, LayerOutput
from engine.runs.history import RunHistory
from tui_app.charts.inside import histogram_rows, updates_chart
from tui_app.charts.loss import horizon, run_mark
from tui_app.charts.palette import BAD, GOOD, MUTED, REFERENCE, TRAIN, VALIDATION
from tui_app.playground.widgets.lines import Lines, beside, split, spread, with_keys, wrap
from tui_app.text import one_line

SMALL_UPDATE, LARGE_UPDATE = 1e-4, 1e-1
MUCH_SATURATION, MANY_DEAD = 0.3, 0.05
TALLEST, PANEL_WIDTH, LINES_A_PAGE = 12, 52, 6


def activation_lines(outputs: Sequence[LayerOutput], width: int, height: int) -> Lines:
    key = Text.assemble(
        ("█ ", TRAIN), ("its values  ", MUTED), ("█ ", REFERENCE), ("their gradients  ", MUTED)
    )
    key.append("dead: flat for every example" * (width >= 60), MUTED)
    panels = [(_output_heading(each), [each.values, each.gradients]) for each in outputs]
    return [key, *_panels(panels, (TRAIN, REFERENCE), width, height - 1)]


def gradient_lines(layers: Sequence[LayerHealth], share_of_lr: float, width: int, height: int) -> Lines:
    note = "Each matrix's gradient, and update/weights for the next step: 1e-4 to 0.1 is healthy."
    if share_of_lr < 0.5:
        note += f" Here the schedule scales it by {share_of_lr:.2g}."
    notes = wrap(note, width, MUTED)
    panels = [(_health_heading(each, share_of_lr), [each.gradients]) for each in layers]
    return notes + _panels(panels, (REFERENCE,), width, height - len(notes))


def update_lines(history: RunHistory, page: int, width: int, height: int) -> Lines:
    """A few layers at a time, or their lines could not be told apart."""
    everything = list(history.updates().items())
    pages = math.ceil(len(everything) / LINES_A_PAGE)
    series = dict(everything[page % pages * LINES_A_PAGE :][:LINES_A_PAGE])
    names = [Text(f"{run_mark(n)[0]} {one_line(name)}", run_mark(n)[1]) for n, name in enumerate(series)]
    if pages > 1:
        names.append(with_keys(f"`↑↓` other layers ({page % pages + 1}/{pages})"))
    key = _packed(names, width)
    return split(updates_chart(series, horizon(history), width, height - len(key))) + key


def pace(layer: LayerHealth, share_of_lr: float) -> tuple[str, str]:
    """A word for the size of a layer's update, and its style. What the schedule slows down is not slow."""
    if math.isinf(layer.update_ratio):
        return "all zero", MUTED
    if not layer.gradient_rms:  # as behind a layer that is all zero
        return "no signal", MUTED
    if layer.update_ratio < SMALL_UPDATE * share_of_lr:
        return "slow", VALIDATION
    return ("", GOOD) if layer.update_ratio <= LARGE_UPDATE else ("fast", BAD)


def _output_heading(output: LayerOutput) -> tuple[str, Text]:
    facts = [Text(f"spread {output.values.deviation:.2g}", MUTED)]
    if output.saturated is not None:
        facts.append(
            Text(f"{output.saturated:.0%} saturated", BAD if output.saturated > MUCH_SATURATION else GOOD)
        )
    if output.active is not None:
        facts.append(Text(f"{output.active:.0%} active", MUTED))
    if output.dead is not None:
        facts.append(Text(f"{output.dead:.0%} dead", BAD if output.dead > MANY_DEAD else GOOD))
    return output.name, Text("  ").join(facts)


def _health_heading(layer: LayerHealth, share_of_lr: float) -> tuple[str, Text]:
    word, style = pace(layer, share_of_lr)
    update = "" if math.isinf(layer.update_ratio) else f"update {layer.update_ratio:.0e} "
    return layer.name, Text.assemble(
        (f"size {layer.gradient_rms:.0e}  ", MUTED), (f"{update}{word}".strip(), style)
    )


def _panels(
    panels: Sequence[tuple[tuple[str, Text], Sequence[Histogram | None]]],
    styles: Sequence[str],
    width: int,
    height: int,
) -> Lines:
    """Each is a heading over its histograms. They are as tall as lets all fit, and scroll if none does."""
    across = max(1, min(width // PANEL_WIDTH, math.ceil(4 * len(panels) / max(1, height))))
    each_width = (width + 3) // across - 3
    rows = max(1, min(TALLEST, height // math.ceil(len(panels) / across) - 1))
    lines: Lines = []
    for first in range(0, len(panels), across):
        band: Lines = []
        for (name, facts), histograms in reversed(panels[first : first + across]):
            bars: Lines = []
            for histogram, style in reversed(list(zip(histograms, styles, strict=True))):
                drawn = histogram_rows(histogram, each_width // len(styles), rows, style) if histogram else []
                bars = beside(drawn, each_width // len(styles), bars)
            band = beside(
                [spread(Text(one_line(name), "bold"), facts, each_width), *bars], each_width + 3, band
            )
        lines += band
    return lines


def _packed(parts: Sequence[Text], width: int) -> Lines:
    lines = [Text()]
    for part in parts:
        if lines[-1] and lines[-1].cell_len + part.cell_len > width:
            lines.append(Text())
        lines[-1].append(part).append("  ")
    return lines
