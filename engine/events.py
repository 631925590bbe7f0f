"""The events that jobs report. They hold plain values and no tensors; curves are read from the run folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, dataclass_transform

from engine.text import ARROW

if TYPE_CHECKING:
    from engine.config import ModelSettings


@dataclass_transform(frozen_default=True)
class Message:
    """A value that passes between threads. Every subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Event(Message):
    pass


class Working(Event):
    """A job is busy with something other than training steps, and may be interrupted here."""

    activity: str
    fraction: float | None = None


class Notice(Event):
    text: str


class EarlierCheckpoint(Notice):
    """The best checkpoint is used, because the latest is clearly worse."""


class DataNotes(Event):
    """Data was read. The notes tell the user what was skipped, cut or assumed."""

    notes: tuple[str, ...]


class Unsaved(Event):
    """Says whether exiting now would lose training steps. If so, close the job before exiting."""

    has_steps: bool


class RunMoved(Event):
    """Someone moved the folder of the run that is being trained, and training goes on there."""

    run_dir: Path
    moved_from: Path


class Progress(Event):
    run_dir: Path
    step: int
    total_steps: int
    loss: float  # the mean training loss since the previous report
    lr: float
    steps_per_second: float
    val_score: float | None  # the latest validation score of the metric that the task is judged by
    headline: str = "loss"  # that metric's name

    @property
    def seconds_left(self) -> float:
        return (self.total_steps - self.step) / self.steps_per_second


class Scored(Event):
    split: str
    step: int
    metrics: dict[str, float]
    test_scores: int  # how often this run's test split has been scored


class TextScore(Message):
    text: str
    loss: float | None  # nats per token; None if the vocabulary cannot spell it
    tokens: int
    unknown: int = 0  # how many of the tokens are the unknown token


class TextScores(Event):
    step: int
    loss: float  # over the tokens of all rows
    rows: tuple[TextScore, ...]


class Estimate(Event):  # a model's size and training speed, before the run starts
    layers: tuple[tuple[str, int], ...]  # name, parameters
    seconds_per_step: float
    steps: int
    vocab_size: int


class LayerSizes(Event):
    layers: tuple[tuple[str, int], ...]  # name, parameters


class DataDescribed(Event):
    rows: tuple[tuple[str, str], ...]  # heading, text
    examples: tuple[tuple[str, str], ...] = ()  # input, target
    vocab_size: int = 0
    characters: tuple[tuple[str, float], ...] = ()  # the commonest, with their shares
    base_model: "ModelSettings | None" = None  # the model settings, if a pretrained model decides them


class Sample(Message):
    text: str  # This includes the prompt, if the sample continues one.
    copied: bool | None = None  # Whether the text occurs in the run's data, or None if that is unknown.
    copied_spans: tuple[tuple[int, int], ...] = ()  # character ranges of running text found in the data
    cut: bool = False  # Whether the sample reached the length limit before its end.
    prompt: str = ""  # the prompt that `text` answers, if the model generated the prompt too

    @property
    def shown(self) -> str:
        return self.prompt + ARROW + self.text if self.prompt else self.text


class Samples(Event):
    """All the samples that have been generated so far."""

    samples: tuple[Sample, ...]
    step: int
    done: bool
    shortfall: str = ""  # why there are fewer than were asked for


class Previewed(Event):
    """A few samples. Their seed is fixed, so they change only when the model does."""

    texts: tuple[str, ...]
    step: int
    answers: tuple[tuple[str, str], ...] = ()  # for a classifier, each text's predicted and true label


class Conversation(Message):
    turns: tuple[str, ...]  # alternating user and model messages, ending with a user message
    system: str = ""


class Answered(Event):
    conversation: Conversation
    answers: tuple[Sample, ...]  # the answer so far, then the pretrained model's if it was asked too
    done: bool


class Prompts(Event):
    """Prompts to offer the user of a model that was trained on prompts with answers."""

    names: tuple[str, ...]
    are_all: bool  # True if `names` lists every prompt that the model accepts, and False if only examples.


class Explained(Event):  # how a model predicts a text, token by token
    text: str
    surprise: tuple[tuple[str, float], ...]  # each token of the text, and its loss in nats
    next_tokens: tuple[tuple[str, float], ...]  # label and probability, likeliest first


class Prediction(Message):
    """A label with its probabilities, or a score."""

    text: str
    label: str | None = None
    probabilities: dict[str, float] | None = None
    score: float | None = None
    line: int | None = None  # in the file that the text came from


class Predicted(Event):
    predictions: tuple[Prediction, ...]


class Mistake(Message):
    text: str
    truth: str
    predicted: str
    confidence: float  # the probability given to the wrong label; for a score, how far off it is


class LabelResults(Event):
    """A classifier's results on its whole validation split."""

    step: int
    metrics: dict[str, float]  # loss, and accuracy, f1 and majority_accuracy, or pearson
    classes: tuple[str, ...]  # empty if the label is a number
    confusion: tuple[tuple[int, ...], ...]  # counts: a row per true class, a column per predicted one
    mistakes: tuple[Mistake, ...]  # the most confident first


class NearestWords(Event):
    word: str
    neighbours: tuple[tuple[str, float], ...]  # label and cosine similarity, nearest first


class LrCurve(Event):
    """The loss against a rising learning rate so far, from the lr finder. It is smoothed and finite."""

    rates: tuple[float, ...]
    losses: tuple[float, ...]
    done: bool = False
    suggested_lr: float | None = None
    message: str = ""


class OverfitExample(Message):
    context: str
    target: str
    predicted: str
    probability: float  # of the target
    best_possible: float  # below 1 where equal contexts have different targets


class OverfitReport(Event):  # the sanity check in which a model must memorise one batch
    losses: tuple[float, ...]  # one per step so far
    floor: float  # the lowest loss that any model could reach on this batch
    examples: tuple[OverfitExample, ...] = ()
    loss: float | None = None
    passed: bool | None = None  # None while it runs
    finding: str = ""

    @property
    def message(self) -> str:
        return f"{'Passed' if self.passed else 'Failed'}: {self.finding}"


class SweepRow(Message):  # one combination of settings in a sweep, summarised over its seeds
    label: str
    settings: dict[str, Any]
    run_dirs: tuple[Path, ...]  # one for each seed that has not failed
    finished: int  # how many of those runs finished
    diverged: int
    val_loss_mean: float | None
    val_loss_std: float | None
    train_loss_mean: float | None
    val_accuracy_mean: float | None
    parameters: int
    yardstick: str  # Rows were scored on the same tokens if this key is equal.
    comparison: str  # how it compares with the best row: "best", "within seed noise", ...
    val_bits_per_char_mean: float | None = None  # None if the tokenizer is lossy
    val_bits_per_char_std: float | None = None
    rank: int | None = None  # from 1, among comparable rows; None if there are no others
    ranked_by: str | None = None  # such as val_loss, or val_bits_per_char if the tokenizers differ
    brief: str = ""  # a shorter form of `comparison`, for a narrow screen
    error: str | None = None  # why some or all of its runs are missing
    headline: str = "loss"  # the name of the metric that its task is judged by
    headline_mean: float | None = None  # on validation
    headline_std: float | None = None
    train_headline_mean: float | None = None


class SweepReport(Event):
    sweep_dir: Path
    rows: tuple[SweepRow, ...]
    done: bool


class Interpretation(Message):
    """One way to interpret a file, such as a list of items or a labelled table."""

    about: str
    values: dict[str, Any]  # the settings that read it this way, by dotted key


class Interpretations(Event):
    options: tuple[Interpretation, ...]  # several, if the file is ambiguous


class Candidate(Message):
    """One of the runs that the `fit` command tries."""

    name: str
    role: str  # its purpose, such as "scout" (a short trial run) or "main"
    settings: dict[str, Any]
    folder: str  # relative to the fit's folder
    status: Literal["training", "finished", "stopped early", "failed"] = "training"
    steps: int = 0
    parameters: int = 0
    seconds: float = 0.0
    val_loss: float | None = None
    val_bits_per_char: float | None = None
    val_accuracy: float | None = None
    error: str | None = None


class FitReport(Event):
    run_dir: Path
    about: str  # how the file was read, in words
    candidates: tuple[Candidate, ...]
    best: Candidate | None  # among the candidates that have ended
    spent: float  # the time used, as a share of the time limit
    done: bool
