"""What came of a lesson. These are kept in a learner's progress, so a hand-in needs no run folder."""

from pathlib import Path

from engine.config import Config
from engine.events import Event, LrCurve, Message, OverfitReport, SweepReport

Points = tuple[tuple[float, float], ...]
Outcome = Path | SweepReport | LrCurve | OverfitReport  # the first is a run


class Evidence(Message):
    """An experiment that has ended."""

    config: Config  # as it was asked for
    outcome: Outcome


class Tick(Message):
    text: str
    holds: bool
    figures: str  # that it was decided by


class Line(Message):
    label: str
    points: Points
    is_joined: bool = True


class Chart(Message):
    x_label: str
    y_label: str
    lines: tuple[Line, ...]
    levels: tuple[tuple[str, float], ...] = ()
    log_x: bool = False
    log_y: bool = False


class Result(Event):
    claims: tuple[Tick, ...] | None  # None: it was not the experiment that they are about
    goal: Tick | None
    changes: tuple[str, ...]  # the settings that are not the lesson's
    charts: tuple[Chart, ...]
    code: str = ""  # an exercise's, if it was found right
