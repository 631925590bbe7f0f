"""The size and time beside the form. Nothing here builds a model, so it can follow every key."""

from bisect import bisect_left

from rich.text import Text

from engine.commands import Measure
from engine.config import Config
from engine.events import Estimate
from engine.models.sizes import layer_sizes, parameter_count
from tui_app.charts.inside import bar
from tui_app.charts.palette import BAD, MUTED, TRAIN
from tui_app.playground.session import Session
from tui_app.playground.widgets.lines import Lines, table, wrap
from tui_app.text import duration

Layers = list[tuple[str, int]]  # name, parameters
MOST_TOKENS = 2**24


def estimate_lines(session: Session, typed: Config, width: int, height: int) -> Lines:
    """`typed` is the session's settings with the value that is in the field."""
    if failure := session.jobs.failure(Measure):
        return wrap(failure, width, BAD)
    if (estimate := _from_the_run(session) or session.jobs.latest(Estimate)) is None:
        return [Text("Measuring size and speed…" if session.jobs.running(Measure) else "", MUTED)]
    time_taken = duration(estimate.seconds_per_step * estimate.steps)
    timing = Text(f"{estimate.steps:,} steps in about {time_taken}", "bold")
    layers = _recounted(list(estimate.layers), session.config, typed)
    return [
        timing if typed == session.config else Text("Timed once you press enter", MUTED),
        *_layer_lines(layers, width, height - 1),
    ]


def _from_the_run(session: Session) -> Estimate | None:
    """A run in progress is its own measurement."""
    history, progress = session.history, session.progress
    if not (session.training and history and progress):
        return None
    layers = (("whole model", history.status.parameters),)
    return Estimate(layers, 1 / progress.steps_per_second, progress.total_steps)


def _recounted(layers: Layers, measured: Config, typed: Config) -> Layers:
    """Only the vocabulary's size depends on the data, and the measured total gives that away."""
    total = sum(count for _, count in layers)
    vocab_size = bisect_left(range(MOST_TOKENS), total, key=lambda n: parameter_count(measured.model, n))
    if measured.finetune or parameter_count(measured.model, vocab_size) != total:
        return layers  # a base has a shape of its own
    return layer_sizes(typed.model, vocab_size)


def _layer_lines(layers: Layers, width: int, height: int) -> Lines:
    total, room = sum(count for _, count in layers), max(1, height - 1)
    if len(layers) > room:
        rest = layers[room - 1 :]
        layers = [*layers[: room - 1], (f"{len(rest)} more", sum(count for _, count in rest))]
    rows = [(name, f"{n:,}", Text(bar(n / max(1, total), width // 4), TRAIN)) for name, n in layers]
    return [Text(f"{total:,} parameters", "bold"), *table(("", "", ""), rows, "<><", width)[1:]]
