"""The size and time beside the form. Nothing here builds a model, so it can follow every key."""

from rich.text import Text

from engine.config import Config
from engine.events import DataDescribed, Estimate, LayerSizes
from engine.service.commands import CountParameters, Measure
from engine.user_code.consent import is_trusted
from tui_app.charts.inside import bar
from tui_app.charts.palette import BAD, MUTED, TRAIN
from tui_app.playground.widgets.lines import Lines, table, wrap
from tui_app.playground.workspace import Workspace
from tui_app.text import duration

Layers = list[tuple[str, int]]  # name, parameters


def estimate_lines(workspace: Workspace, typed: Config, width: int, height: int) -> Lines:
    """`typed` is the workspace's settings with the value that is in the field."""
    if failure := workspace.requests.failure(Measure):
        return wrap(failure.message, width, BAD)
    if (estimate := _from_the_run(workspace) or workspace.requests.latest(Estimate)) is None:
        return [Text("Measuring size and speed…" if workspace.requests.running(Measure) else "", MUTED)]
    time_taken = duration(estimate.seconds_per_step * estimate.steps)
    timing = Text(f"{estimate.steps:,} steps in about {time_taken}", "bold")
    layers = _recounted(workspace, estimate, typed)
    return [
        timing if typed == workspace.config else Text("Timed once you press enter", MUTED),
        *_layer_lines(layers, width, height - 1),
    ]


def size_lines(workspace: Workspace, typed: Config, width: int, height: int) -> Lines:
    """Without timing anything."""
    data = workspace.requests.latest(DataDescribed)
    model, vocab_size = (data and data.base_model) or typed.model, data.vocab_size if data else 0
    if not vocab_size or not model.learns_by_gradient or not is_trusted(model):
        return []
    workspace.requests.keep_fresh(CountParameters(model, vocab_size))
    sizes = workspace.requests.latest(LayerSizes)
    return _layer_lines(list(sizes.layers), width, height) if sizes else []


def _from_the_run(workspace: Workspace) -> Estimate | None:
    """A run in progress is its own measurement."""
    history, progress = workspace.history, workspace.progress
    if not (workspace.training and history and progress):
        return None
    layers = (("whole model", history.status.parameters),)
    return Estimate(
        layers, 1 / progress.steps_per_second, progress.total_steps, workspace.run_state.vocab_size
    )


def _recounted(workspace: Workspace, estimate: Estimate, typed: Config) -> Layers:
    """Counting allocates nothing. A base has a shape of its own, and a classifier a head."""
    if typed.finetune or not estimate.vocab_size:
        return list(estimate.layers)
    workspace.requests.keep_fresh(CountParameters(typed.model, estimate.vocab_size))
    return list((workspace.requests.latest(LayerSizes) or estimate).layers)


def _layer_lines(layers: Layers, width: int, height: int) -> Lines:
    total, room = sum(count for _, count in layers), max(1, height - 1)
    if len(layers) > room:
        rest = layers[room - 1 :]
        layers = [*layers[: room - 1], (f"{len(rest)} more", sum(count for _, count in rest))]
    rows = [(name, f"{n:,}", Text(bar(n / max(1, total), width // 4), TRAIN)) for name, n in layers]
    return [Text(f"{total:,} parameters", "bold"), *table(("", "", ""), rows, "<><", width)[1:]]
