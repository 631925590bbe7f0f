"""What the playground can ask of the engine thread. A new command replaces an unfinished one of its class."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.config.sampling import SamplingSettings
from engine.runs.choice import Choice
from engine.runs.folder import Which


@dataclass(frozen=True)
class Command:
    pass


@dataclass(frozen=True)
class Start(Command):
    """Save and close the open run, and create a new one. Reports RunState."""

    config: Config
    name: str
    paused: bool = False


@dataclass(frozen=True)
class Open(Command):
    """Save and close the open run, and look at this one (or none). Takes no lock until it is trained."""

    run_dir: Path | None


@dataclass(frozen=True)
class Fork(Command):
    """Copy the open run up to a checkpoint into a new run, and open that, paused."""

    checkpoint: Which = "latest"


@dataclass(frozen=True)
class Train(Command):
    """Continue the open run to its end, or for `steps` steps. Reports Progress, then RunState."""

    steps: int | None = None


@dataclass(frozen=True)
class Pause(Command):
    """Stop training and save. Reports RunState."""


@dataclass(frozen=True)
class Pace(Command):
    steps_per_second: float | None  # None: as fast as it goes


@dataclass(frozen=True)
class Adjust(Command):
    """Change live settings of the open run, by dotted key. Raising train.steps trains further."""

    values: dict[str, Any]


@dataclass(frozen=True)
class UseCheckpoint(Command):
    """Which of the open run's models to sample and look into. While it trains, auto is the live one."""

    choice: Choice


@dataclass(frozen=True)
class Generate(Command):
    """Sample from the open run. Reports Samples."""

    settings: SamplingSettings


@dataclass(frozen=True)
class Explain(Command):
    """Reports Explained."""

    text: str


@dataclass(frozen=True)
class Inspect(Command):
    """Reports Inside. Attention is shown for `text`, or for some validation data."""

    text: str = ""


@dataclass(frozen=True)
class Results(Command):
    """Score the open fine-tuning run on its validation split. Reports TaskResults."""


@dataclass(frozen=True)
class Predict(Command):
    """Ask the open fine-tuning run. Reports Predicted.

    A classifier labels each text. For the other shapes they are the parts of one row, which may also come
    as a single text with | between them.
    """

    texts: tuple[str, ...]


@dataclass(frozen=True)
class Neighbours(Command):
    """The tokens whose embeddings are nearest to this one's. Reports NearestWords."""

    word: str


@dataclass(frozen=True)
class ScoreTest(Command):
    """Score the open run's test split, and record that. Reports Scored."""


@dataclass(frozen=True)
class FindLr(Command):
    """Reports LrCurve."""

    config: Config


@dataclass(frozen=True)
class Overfit(Command):
    """Reports OverfitReport."""

    config: Config


@dataclass(frozen=True)
class Measure(Command):
    """Reports Estimate."""

    config: Config


@dataclass(frozen=True)
class DescribeData(Command):
    """Reports DataDescribed."""

    config: Config


@dataclass(frozen=True)
class Sweep(Command):
    """Train each variant (a label, and values by dotted key) with several seeds. Reports SweepReport.

    The same sweep again continues where it stopped.
    """

    config: Config
    name: str
    variants: tuple[tuple[str, dict[str, Any]], ...]
    seeds: int = 1


@dataclass(frozen=True)
class Cancel(Command):
    command: type[Command]


# Their answers mean nothing once another run is open.
ABOUT_THE_OPEN_RUN = (Generate, Explain, Inspect, ScoreTest, Results, Predict, Neighbours)
