"""A lesson's results. They are saved with the learner's progress, so they outlast the run's folder."""

from pathlib import Path

from engine.config import Config
from engine.events import Event, LrCurve, Message, OverfitReport, SweepReport

Points = tuple[tuple[float, float], ...]
Outcome = Path | SweepReport | LrCurve | OverfitReport  # A Path is a run's folder.


class Evidence(Message):
    """A finished experiment, which the lesson's claims are checked against."""

    config: Config  # the settings that it was started with
    outcome: Outcome


class ClaimResult(Message):
    """The outcome of checking one claim or goal."""

    text: str
    holds: bool
    figures: str  # the measured values that decided it


class Line(Message):
    label: str
    points: Points
    is_joined: bool = True  # False draws the points as markers, with no line between them.


class Chart(Message):
    x_label: str
    y_label: str
    lines: tuple[Line, ...]
    levels: tuple[tuple[str, float], ...] = ()  # named baseline scores, drawn as horizontal lines
    log_x: bool = False
    log_y: bool = False


class Result(Event):
    claims: tuple[ClaimResult, ...] | None  # None if this was not the lesson's experiment
    goal: ClaimResult | None
    changes: tuple[str, ...]  # the settings that differ from the lesson's
    charts: tuple[Chart, ...]
    code: str = ""  # the learner's answer to an exercise, if it was right
