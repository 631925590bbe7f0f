"""What the panes show before training: the model's diagram and size, and some training examples."""

from contextlib import suppress
from functools import lru_cache
from itertools import islice

from rich.cells import cell_len
from rich.text import Text

from engine.config import Config, ModelSettings, TrainSettings
from engine.config.data import BUILT_IN_SOURCES, DOWNLOADED_SOURCES
from engine.config.root import model_settings
from engine.data.files.folders import root_of
from engine.events import DataDescribed, Estimate, LayerSizes
from engine.pictures import Diagram
from engine.service.commands import CountParameters, DescribeData, DrawModel, Measure
from engine.text import visible
from engine.user_code.consent import is_trusted
from tui_app.charts.canvas import BAD, MUTED, TRAIN, VALIDATION
from tui_app.charts.diagram import box_label, diagram_lines, shape_of
from tui_app.charts.inside import bar
from tui_app.playground.kinds import DATA_KINDS
from tui_app.playground.views.tables import bar_columns
from tui_app.playground.widgets.lines import Lines, beside, centred, ending, spread, table, with_keys, wrap
from tui_app.playground.workspace import Workspace
from tui_app.text import duration, one_line

# The user has not asked for a preview, so it reads only small data and downloads nothing.
MOST_BYTES, MOST_FILES = 20_000_000, 1000
ON_REQUEST = "Press `space` to train.\nTo see the model first, press `d` to fetch and read the data."
Layers = list[tuple[str, int]]  # Each layer has a name and a parameter count.


def describe_command(config: Config) -> DescribeData:
    """Return the command that describes the data. It omits unrelated settings, to avoid rereading."""
    model = config.model if config.finetune else model_settings(block_size=config.model.context)
    return DescribeData(config.model_copy(update={"model": model, "train": TrainSettings(), "changes": []}))


def character_lines(data: DataDescribed | None, width: int, height: int) -> Lines:
    """Draw the commonest characters, if there are enough rows."""
    if not (data and data.characters and height >= 5):
        return []
    bars = bar_columns(data.characters, "{:.1%}", width, height - 2)
    return [Text(), Text("The commonest characters", MUTED), *bars]


class Preview:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._requests = workspace, workspace.requests

    @property
    def inputs(self) -> object:
        """Everything that the preview's drawings depend on."""
        return self._data, self._diagram, self._problem(), self._config.model, self._workspace.training

    def keep_fresh(self) -> None:
        config, requests = self._workspace.config, self._requests
        if self._workspace.training:
            return
        if _is_quick_to_read(config.data.source, config.get("finetune.base") or ""):
            requests.keep_fresh(describe_command(config))
        data = self._data
        if data and data.vocab_size and not self._workspace.history and is_trusted(model := self._model):
            requests.keep_fresh(DrawModel(model, data.vocab_size))

    def diagram_lines(self, width: int, height: int, *, with_examples: bool) -> Lines:
        if (diagram := self._diagram) is None or self._problem() is not None:
            return self._waiting(width, height)
        total = sum(box.parameters for box in diagram.boxes)
        size = f"{total:,} parameters" if total else "it grows as it counts"
        size += self._workspace.data_kind.added_layers
        heading = Text.assemble((one_line(self._model.title), "bold"), f": {size}")
        examples = [self._examples_line(width)] if with_examples else []
        key = "Each layer has its output's shape and its parameters. "
        if (repeats := max(box.repeats for box in diagram.boxes)) > 1:
            key += f"×{repeats}: in each of {repeats} blocks. "
        foot = wrap(with_keys(f"{key if height >= 14 else ''}Press `space` to train."), width)
        room = height - 1 - len(examples) - len(foot)
        # `with_examples` means that no other pane is in view, so the layers are described here too.
        layers = self.layer_lines(width, room // 2) if with_examples else []
        layers = [Text(), *layers] if len(layers) < room // 2 else []
        boxes = diagram_lines(diagram.boxes, width, room - len(layers))
        if len(boxes) + len(layers) <= room:
            boxes += layers
        if len(boxes) > room:
            return [heading, *examples, *foot, *boxes]
        spare = room - len(boxes)
        return [heading, *[Text()] * (spare // 2), *boxes, *[Text()] * (spare - spare // 2), *examples, *foot]

    def layer_lines(self, width: int, height: int) -> Lines:
        """Draw a table of the layers. If there are enough rows, say what each layer does."""
        if (diagram := self._diagram) is None or self._problem() is not None:
            return centred("The model's insides show here, as it trains.", width, height)
        boxes, most = diagram.boxes, max(1, *(box.parameters for box in diagram.boxes))
        names = [box_label(box, boxes) for box in boxes]
        margin = min(width // 2, max(map(len, names)) + 2)
        described: Lines = []
        for name, box in zip(names, boxes, strict=True):
            described += beside([Text(name, "bold")], margin, wrap(box.about, width - margin))
        rows = []
        for name, box in zip(names, boxes, strict=True):
            size_bar = Text(bar(box.parameters / most, width // 4), TRAIN)
            rows.append((name, shape_of(box.shape), f"{box.parameters:,}", size_bar))
        sizes = table(("layer", "output", "parameters", ""), rows, "<>><", width)
        if len(described) >= height or not all(box.about for box in boxes):
            return sizes
        described = [Text("What each layer does", MUTED), *described]
        return [*described, Text(), *sizes] if len(described) + len(sizes) < height else described

    def example_lines(self, width: int, height: int) -> Lines:
        if not (examples := self._examples):
            return centred("Samples show here, once there is a model.", width, height)
        room = width - len("  →  ") - max(len("target"), *(cell_len(answer) for _, answer in examples))
        rows = [
            (ending(shown, max(room, width // 2)), Text("→", MUTED), Text(answer, f"bold {VALIDATION}"))
            for shown, answer in examples
        ]
        given, wanted = DATA_KINDS[self._config.data.kind].example_headings
        names = (given, "", wanted)
        lines = [Text("What it will learn from", MUTED), *table(names, rows, "<<<", width)[: height - 1]]
        facts = dict(self._data.rows) if self._data else {}
        summary = " ".join(
            f"{name}: {facts[name]}." for name in ("Read", "Splits", "Vocabulary") if name in facts
        )
        lines += [Text(), *wrap(summary, width, MUTED)]
        return (lines + character_lines(self._data, width, height - len(lines)))[:height]

    @property
    def _config(self) -> Config:
        return self._workspace.typed_config or self._workspace.config

    @property
    def _data(self) -> DataDescribed | None:
        """The data's description. While a new one is on its way, this is still the previous one."""
        command = describe_command(self._workspace.config)
        is_ours = self._requests.running(DescribeData) or self._requests.asked(command)
        return self._requests.latest(DataDescribed) if is_ours else None

    @property
    def _model(self) -> ModelSettings:
        data = self._data
        return (data and data.base_model) or self._config.model

    @property
    def _diagram(self) -> Diagram | None:
        return self._requests.latest(Diagram) if self._data else None

    @property
    def _examples(self) -> list[tuple[str, str]]:
        examples = list(self._data.examples) if self._data else []
        if self._diagram and self._diagram.sequential:
            kind = DATA_KINDS[self._config.data.kind]
            examples = [(kind.unpadded(context), target) for context, target in examples]
        return [(one_line(context), one_line(target)) for context, target in examples]

    def _examples_line(self, width: int) -> Text:
        line = Text("It learns from ", MUTED)
        for shown, answer in self._examples:
            context = (ending(shown, width // 2), "not dim")
            example = Text.assemble(" ", context, " → ", (answer, f"not dim bold {VALIDATION}"), "  ")
            if line.cell_len + example.cell_len <= width or line.plain.endswith("from "):
                line.append(example)
        return spread(line, Text(), width + 1)

    def _problem(self) -> str | None:
        """Return why the model cannot be drawn, or None. It is "" until the user agrees to run its code."""
        if not is_trusted(self._model):
            return ""
        failure = self._requests.failure(DescribeData) or self._requests.failure(DrawModel)
        return failure.message if failure else None

    def _waiting(self, width: int, height: int) -> Lines:
        if problem := self._problem():
            return centred(Text(visible(problem), BAD), width, height)
        config = self._workspace.config
        is_coming = self._data or _is_quick_to_read(config.data.source, config.get("finetune.base") or "")
        hint = "Press `space` to train. The loss is drawn here." if is_coming else ON_REQUEST
        return centred(hint, width, height)


@lru_cache(maxsize=8)
def _is_quick_to_read(source: str, base: str) -> bool:  # `base` names the pretrained model, if any.
    if source in DOWNLOADED_SOURCES or base.startswith("hf:"):
        return False
    with suppress(OSError):
        root = root_of(source)
        files = [] if source in BUILT_IN_SOURCES else [root, *islice(root.rglob("*"), MOST_FILES)]
        return len(files) <= MOST_FILES and sum(file.stat().st_size for file in files) <= MOST_BYTES
    return True  # Reading it will fail at once, and the error is then shown.


def estimate_lines(workspace: Workspace, typed: Config, width: int, height: int) -> Lines:
    """Draw the training time and the model's size. `typed` is the settings with any value being typed."""
    if failure := workspace.requests.failure(Measure):
        return wrap(failure.message, width, BAD)
    if (estimate := _live_estimate(workspace) or workspace.requests.latest(Estimate)) is None:
        return [Text("Measuring size and speed…" if workspace.requests.running(Measure) else "", MUTED)]
    time_taken = duration(estimate.seconds_per_step * estimate.steps)
    timing = Text(f"{estimate.steps:,} steps in about {time_taken}", "bold")
    layers = _recounted(workspace, estimate, typed)
    if typed != workspace.config:
        timing = Text("Timed once you press enter", MUTED)
    return [timing, *_layer_lines(layers, width, height - 1)]


def size_lines(workspace: Workspace, typed: Config, width: int, height: int) -> Lines:
    """Draw the parameter count of each layer. Unlike `estimate_lines`, this needs no training steps."""
    data = workspace.requests.latest(DataDescribed)
    model, vocab_size = (data and data.base_model) or typed.model, data.vocab_size if data else 0
    if not vocab_size or not model.learns_by_gradient or not is_trusted(model):
        return []
    workspace.requests.keep_fresh(CountParameters(model, vocab_size))
    sizes = workspace.requests.latest(LayerSizes)
    return _layer_lines(list(sizes.layers), width, height) if sizes else []


def _live_estimate(workspace: Workspace) -> Estimate | None:
    """Return an estimate from the measured speed of the run that is training, if there is one."""
    history, progress = workspace.history, workspace.progress
    if not (workspace.training and history and progress):
        return None
    layers = (("whole model", history.status.parameters),)
    return Estimate(
        layers, 1 / progress.steps_per_second, progress.total_steps, workspace.run_state.vocab_size
    )


def _recounted(workspace: Workspace, estimate: Estimate, typed: Config) -> Layers:
    """Count the parameters for the typed settings. A fine-tuned model keeps its measured counts."""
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
