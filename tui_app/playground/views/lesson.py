"""A lesson as the learner reads it. Its claims about the outcome are marked true or false after the run."""

from dataclasses import dataclass, field

from rich.text import Text

from engine.course.lessons import Lesson
from engine.course.progress import LessonRecord
from engine.course.results import ClaimResult, Result
from engine.text import visible
from tui_app.charts.canvas import BAD, GOOD, MUTED, TRAIN, VALIDATION
from tui_app.playground.widgets.lines import Lines, hanging, with_keys, wrap
from tui_app.text import one_line


@dataclass(frozen=True)
class LessonState:
    """The learner's progress with the open lesson."""

    record: LessonRecord = field(default_factory=LessonRecord)  # what is saved between sessions
    result: Result | None = None  # This is set once the experiment in view has ended.

    def must_predict(self, lesson: Lesson) -> bool:
        return bool(lesson.predict) and self.record.prediction is None and not self.record.result


def whole_lines(lesson: Lesson, state: LessonState, width: int, *, spaced: bool) -> Lines:
    """Draw the whole lesson. "Look for" gives the answer away, so it is hidden until the learner predicts."""
    record = state.record
    parts = [wrap(lesson.question, width, f"bold {TRAIN}"), wrap(lesson.text, width)]
    if lesson.predict and state.must_predict(lesson):
        parts.append(_labelled("Predict", lesson.predict.question, width))
    else:
        result = state.result or record.result
        parts.append(_labelled("Look for", lesson.look_for, width))
        parts.append(_prediction_lines(lesson, state, width) + _claim_lines(result, width, with_figures=True))
        parts.append(_goal_lines(lesson, state, width) + _winning_lines(state, width))
        if lesson.ask and result:
            answer = Text(visible(record.answer)) if record.answer else with_keys("`A` answers this.")
            parts.append(_labelled("Question", lesson.ask, width) + wrap(answer, width))
    gap = [Text()] if spaced else []
    return [line for part in parts if part for line in gap + part][len(gap) :]


def brief_lines(lesson: Lesson, state: LessonState, width: int) -> Lines:
    """Draw the lesson's brief form, which leaves the pane more rows while the experiment runs."""
    if lesson.predict and state.must_predict(lesson):
        return _labelled("Predict", lesson.predict.question, width)
    result, goal = state.result, _goal_lines(lesson, state, width)
    if result is None or not result.claims or (goal and result.changes):
        return goal or _labelled("Look for", lesson.look_for, width)
    return goal + _prediction_lines(lesson, state, width) + _claim_lines(result, width, with_figures=False)


def _labelled(label: str, text: str, width: int) -> Lines:
    return wrap(Text.assemble((f"{label}: ", f"bold {VALIDATION}"), visible(text)), width)


def _prediction_lines(lesson: Lesson, state: LessonState, width: int) -> Lines:
    said, right = state.record.prediction, lesson.predict and lesson.predict.right
    if not said:
        return []
    if not (right and state.record.result):
        return wrap(f"You predicted: {said}", width, MUTED)
    outcome = "" if said == right else f". It is: {right}"
    return _ticked(ClaimResult(f"You predicted: {said}{outcome}", said == right, ""), width)


def _claim_lines(result: Result | None, width: int, *, with_figures: bool) -> Lines:
    if result is None or not result.claims:
        return []
    changes = wrap(f"With your {', '.join(result.changes)}:", width, MUTED)[:1] if result.changes else []
    return changes + [line for claim in result.claims for line in _ticked(claim, width, with_figures)]


def _goal_lines(lesson: Lesson, state: LessonState, width: int) -> Lines:
    if lesson.goal is None:
        return []
    latest = state.result if state.result and state.result.goal else state.record.attempt
    if latest is None or latest.goal is None:
        return _labelled("Goal", lesson.goal.text, width)
    earlier = " You met it before." if state.record.has_met_goal and not latest.goal.holds else ""
    return _ticked(
        ClaimResult(f"Goal: {lesson.goal.text}{earlier}", latest.goal.holds, latest.goal.figures), width, True
    )


def _winning_lines(state: LessonState, width: int) -> Lines:
    """Name the settings that met the goal. They come from the saved progress, as the run may be gone."""
    attempt, in_view = state.record.attempt, state.result
    if not (attempt and state.record.has_met_goal) or (in_view and in_view.changes == attempt.changes):
        return []
    return wrap(f"You met it with {', '.join(attempt.changes) or 'the same settings'}.", width, MUTED)


def _ticked(claim: ClaimResult, width: int, with_figures: bool = False) -> Lines:
    """Draw a claim after a tick or a cross. Its figures are the measurements that decided it."""
    mark = Text("✓ ", f"bold {GOOD}") if claim.holds else Text("✗ ", f"bold {BAD}")
    figures = f"  {one_line(claim.figures)}" if with_figures else ""
    return hanging(mark, Text.assemble(one_line(claim.text), (figures, MUTED)), width)
