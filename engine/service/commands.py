"""The commands that the playground sends to the engine thread. Only their `job` methods may import torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine import events
from engine.config import Config, ModelSettings
from engine.course.lessons import Lesson
from engine.course.results import Evidence
from engine.job import Job
from engine.pictures import InsideView, Part
from engine.runs.choice import Choice
from engine.runs.folder import RunFolder, Which
from engine.runs.lock import RunLock
from engine.sampling.settings import SamplingSettings

if TYPE_CHECKING:
    from engine.service.open_run import OpenRun


class Command(events.Message):
    """A job that takes turns with training. A new command replaces an unfinished one of the same class."""

    def job(self, run: "OpenRun") -> Job[Any]:
        raise NotImplementedError


class Question(Command):
    """A command about the open run's model. It is dropped when another run is opened."""


class ConfigCommand(Command):
    """A command that works from a config alone, and does not use the open run."""

    config: Config


class Steering(Command):
    """A command that changes how the open run trains. These run in order, each followed by a RunState."""

    @property
    def leaves_it_training(self) -> bool | None:
        """Whether the run is training after this command. None means that this does not change."""
        return False


class Switching(Steering):
    """A command that saves and closes the open run, and opens another."""


class Start(Switching):
    config: Config
    name: str
    paused: bool = False

    @property
    def leaves_it_training(self) -> bool:
        return not self.paused

    def job(self, run: "OpenRun") -> Job[None]:
        return run.start(self.config, self.name, self.paused)


class Open(Switching):
    """Open a run for reading. Its lock is not taken until it is trained."""

    run_dir: Path | None

    def job(self, run: "OpenRun") -> Job[None]:
        return run.open(self.run_dir)


class Fork(Switching):
    checkpoint: Which = "latest"

    def job(self, run: "OpenRun") -> Job[None]:
        return run.fork(self.checkpoint)


class Train(Steering):
    steps: int | None = None  # None trains to the end.

    @property
    def leaves_it_training(self) -> bool:
        return self.steps is None

    def job(self, run: "OpenRun") -> Job[None]:
        return run.train(self.steps)


class Pause(Steering):
    def job(self, run: "OpenRun") -> Job[None]:
        return run.pause()


class Adjust(Steering):
    values: dict[str, Any]  # live settings, by dotted key

    @property
    def leaves_it_training(self) -> None:
        return None

    def job(self, run: "OpenRun") -> Job[None]:
        return run.adjust(self.values)


class Prefer(Command):
    """Set the training speed and the checkpoint to use. This applies at once, and to every later run."""

    steps_per_second: float | None = None  # None trains at full speed.
    checkpoint: Choice = "auto"  # This is sampled and inspected. During training, "auto" is the live model.


class Cancel(Command):
    id: int


class Generate(Question):
    settings: SamplingSettings

    def job(self, run: "OpenRun") -> Job[Any]:
        loaded = yield from run.loaded()
        return (yield from loaded.sample(self.settings))


class Explain(Question):
    text: str

    def job(self, run: "OpenRun") -> Job[None]:
        from engine.probes.inside import surprise_at

        loaded = yield from run.loaded()
        yield surprise_at(loaded.sampler, self.text)


class Converse(Question):
    conversation: events.Conversation
    settings: SamplingSettings
    with_base: bool
    untuned: str = ""  # the base model to ask if there is no run yet

    def job(self, run: "OpenRun") -> Job[Any]:
        from engine.sampling.conversation import answers

        chat_models = yield from run.chat_models(self.with_base, self.untuned)
        return (yield from answers(chat_models, self.conversation, self.settings))


class ListPrompts(Question):
    def job(self, run: "OpenRun") -> Job[None]:
        tokenizer = (yield from run.loaded()).tokenizer
        yield events.Prompts(tuple(tokenizer.prompts), bool(tokenizer.categories))


class Inspect(Question):
    text: str = ""  # Attention is shown for this text, or for validation data if it is empty.
    view: InsideView | None = None

    def job(self, run: "OpenRun") -> Job[None]:
        from engine.probes.inside import look_inside

        loaded = yield from run.loaded()
        yield look_inside((yield from loaded.trainer()), self.text, self.view)


class Trace(Question):
    text: str  # If it is empty, a validation example is traced.
    back: int = 0  # The traced prediction is made this many tokens before the end of the text.
    off: tuple[Part, ...] = ()  # These attention heads or whole blocks are switched off.

    def job(self, run: "OpenRun") -> Job[Any]:
        from engine.probes.trace import default_text, trace

        loaded = yield from run.loaded()
        return (yield from trace(loaded, self.text or (yield from default_text(loaded)), self.back, self.off))


class ScoreWithout(Question):
    off: tuple[Part, ...]

    def job(self, run: "OpenRun") -> Job[Any]:
        from engine.probes.ablation import score_ablated

        loaded = yield from run.loaded()
        return (yield from score_ablated((yield from loaded.task()), self.off))


class PreviewSamples(Question):
    def job(self, run: "OpenRun") -> Job[Any]:
        loaded = yield from run.loaded()
        return (yield from loaded.preview_samples())


class Results(Question):
    def job(self, run: "OpenRun") -> Job[Any]:
        loaded = yield from run.loaded()
        return (yield from loaded.results())


class Predict(Question):
    texts: tuple[str, ...]  # as the user typed them

    def job(self, run: "OpenRun") -> Job[Any]:
        predictor = (yield from run.loaded()).predictor
        return (yield from predictor.predict(predictor.typed(self.texts)))


class Neighbours(Question):
    word: str

    def job(self, run: "OpenRun") -> Job[None]:
        from engine.probes.inside import nearest_words

        loaded = yield from run.loaded()
        yield nearest_words(loaded.sampler, self.word)


class ScoreTest(Question):
    def job(self, run: "OpenRun") -> Job[Any]:
        yield from run.pause()
        loaded = yield from run.loaded()
        return (yield from loaded.score("test"))


class FindLr(ConfigCommand):
    def job(self, run: "OpenRun") -> Job[Any]:
        from engine.probes.lr_finder import find_lr

        return find_lr(self.config)


class Overfit(ConfigCommand):
    def job(self, run: "OpenRun") -> Job[Any]:
        from engine.probes.overfit import check_overfit

        return check_overfit(self.config)


class Measure(ConfigCommand):
    """Estimate the size and the training speed of the model that the config describes."""

    def job(self, run: "OpenRun") -> Job[Any]:
        from engine.experiment.opening import measure

        return measure(self.config)


class CountParameters(Command):
    model: ModelSettings
    vocab_size: int

    def job(self, run: "OpenRun") -> Job[None]:
        from engine.factory import layer_sizes

        yield events.LayerSizes(tuple(layer_sizes(self.model, self.vocab_size)))


class DrawModel(Command):
    model: ModelSettings
    vocab_size: int

    def job(self, run: "OpenRun") -> Job[None]:
        from engine.probes.diagram import draw_model

        yield draw_model(self.model, self.vocab_size)


class DescribeData(ConfigCommand):
    def job(self, run: "OpenRun") -> Job[None]:
        from engine.experiment.describe import describe_data

        summary, config = yield from describe_data(self.config)
        examples = tuple((shown, answer) for shown, answer in summary.examples)
        shares = tuple(summary.common_characters.items())
        base_model = config.model if config.decided_by_base else None
        yield events.DataDescribed(tuple(summary.rows()), examples, summary.vocab_size, shares, base_model)


class Recognise(Command):
    given: dict[str, Any]  # data.source, and any other settings

    def job(self, run: "OpenRun") -> Job[None]:
        from engine.data.recognise import interpretations

        yield events.Interpretations(tuple(interpretations(self.given)))


class Fit(Command):
    run_dir: Path  # the folder of a new or stopped fit

    def job(self, run: "OpenRun") -> Job[Any]:
        from engine.fit.race import fit

        with RunLock(RunFolder.open(self.run_dir)) as run_lock:
            return (yield from fit(run_lock))


class Sweep(ConfigCommand):
    name: str
    variants: tuple[tuple[str, dict[str, Any]], ...]  # each a label, and values by dotted key
    seeds: int = 1

    def job(self, run: "OpenRun") -> Job[Any]:
        from engine.sweeps.run import sweep

        return sweep(self.config, self.name, self.variants, self.seeds, run.runs_root)


class Judge(Command):
    lesson: Lesson
    evidence: Evidence

    def job(self, run: "OpenRun") -> Job[Any]:
        from engine.course.judging import judge_lesson

        return judge_lesson(self.lesson, self.evidence)
