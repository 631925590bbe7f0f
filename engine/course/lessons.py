"""Read lessons. A lesson is a preset whose [lesson] table asks a question and claims what will happen."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from engine.config import Config
from engine.config.exercises import Exercise
from engine.config.fields import Section
from engine.config.files import lesson_name, load_config, read_toml, with_absolute_paths
from engine.config.root import dotted
from engine.course.measures import OF_A_COMPARISON, OF_A_RUN, OF_THE_LR_FINDER, OF_THE_OVERFIT_CHECK, Formula
from engine.errors import UserError
from engine.pictures import InsideView
from engine.runs.choice import Choice
from engine.sweeps.plan import AS_IT_IS, Variants, grid
from engine.text import listed, near_miss
from presets import LESSONS, lesson_files

Pane = Literal["train", "lr", "overfit", "inside", "trace", "sample", "compare", "data", "results"]
View = Literal["", "scaling"] | InsideView
Kind = Literal["run", "comparison", "lr", "overfit"]  # the kind of experiment
BUILT_IN = "nplm-tui"  # the name of our own course
MEASURES: dict[Kind, Collection[str]] = {
    "run": OF_A_RUN,
    "comparison": OF_A_RUN | OF_A_COMPARISON,
    "lr": OF_THE_LR_FINDER,
    "overfit": OF_THE_OVERFIT_CHECK,
}


class Claim(Section):
    text: str
    check: str  # a formula that tests the claim, such as val_loss < 2.2


class Goal(Claim):  # a target that the learner reaches by changing settings
    solution: dict[str, Any] = Field(default_factory=dict)  # settings that reach it, for `nplm-tui check`


class Prediction(Section):
    question: str
    choices: list[str] = Field(default_factory=list)  # If there are none, the learner types an answer.
    right: str | None = None  # the correct choice


class _Variant(Section):
    label: str
    set: dict[str, Any] = Field(default_factory=dict)


class _LessonTable(Section):  # the [lesson] table as it is written in the TOML file
    title: str
    question: str
    text: str
    look_for: str
    chapter: str = ""
    pane: Pane | None = None
    view: View = ""
    example: str = ""
    pace: float | None = Field(None, gt=0)
    vary: list[str] = Field(default_factory=list)
    compare: list[_Variant] = Field(default_factory=list)
    seeds: int = Field(1, ge=1)
    checkpoint: Choice = "auto"
    claims: list[Claim] = Field(default_factory=list)
    predict: Prediction | None = None
    ask: str = ""
    goal: Goal | None = None
    exercise: Exercise | None = None


@dataclass(frozen=True)
class Lesson:
    path: Path
    name: str
    chapter: str
    title: str
    question: str
    text: str
    look_for: str  # what the learner should watch for
    pane: Pane  # the pane of the playground that the lesson opens in
    view: View  # what that pane shows
    example: str  # the text that the Trace pane opens with
    pace: float | None  # the most training steps per second, so that a fast model can be watched
    variants: Variants  # the label and settings of each run to compare
    seeds: int  # the number of seeds that each variant is run with
    checkpoint: Choice
    claims: tuple[Claim, ...]
    predict: Prediction | None  # asked before the experiment runs
    ask: str  # a question to answer in writing afterwards
    goal: Goal | None
    exercise: Exercise | None

    @property
    def kind(self) -> Kind:
        if self.variants:
            return "comparison"
        return "lr" if self.pane == "lr" else "overfit" if self.pane == "overfit" else "run"

    @property
    def course(self) -> str:
        return BUILT_IN if self.path.parent == LESSONS else self.path.parent.name

    def config(self) -> Config:
        return load_config(str(self.path))

    def formula(self, claim: Claim) -> Formula:
        """Parse a claim's check, and refuse unknown measures. A goal is always about a single run."""
        kind = "run" if isinstance(claim, Goal) else self.kind
        labels = [label for label, _ in self.variants] if kind == "comparison" else []
        formula, known = Formula(claim.check, labels), MEASURES[kind]
        for term in formula.terms:
            if term.measure not in known:
                hint = near_miss(term.measure, list(known)) or f" Here there are {listed(known)}."
                raise UserError(f"There is no measure {term.measure}.{hint}")
            if len(labels) > 1 and (term.variant is None) != (term.measure in OF_A_COMPARISON):
                indexed = f"{term.measure}[1], or {term.measure}[{labels[0]!r}]"
                form = term.measure if term.variant else indexed
                raise UserError(f"In a comparison, write {form}.")
        return formula


def is_lesson(path: Path) -> bool:
    return "lesson" in read_toml(path)


def load_lesson(path: Path) -> Lesson:
    path, tables = path.absolute(), read_toml(path)
    if "lesson" not in tables:
        raise UserError(f"{path} has no [lesson] table.")
    try:
        lesson = _lesson(path, _LessonTable.model_validate(tables["lesson"]))
        _require_consistent(lesson)
    except ValidationError as error:
        problems = dict.fromkeys(f"{path}: {_error_message(each)}" for each in error.errors())
        raise UserError("\n".join(problems)) from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return lesson


def load_lessons(folder: Path = LESSONS) -> list[Lesson]:
    """Load a folder's lessons, skipping other TOML files such as shared presets."""
    lessons = [load_lesson(path) for path in lesson_files(folder) if is_lesson(path)]
    if not lessons:
        raise UserError(f"{folder} is not a run, and holds no run and no TOML file with a [lesson] table.")
    return _as_a_course(lessons)


def _as_a_course(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Put a lesson that names no chapter in the previous lesson's, and make duplicate names unique."""
    names = Counter(lesson.name for lesson in lessons)
    chapter, course = "", []
    for lesson in lessons:
        chapter = lesson.chapter or chapter
        name = lesson.path.stem if names[lesson.name] > 1 else lesson.name
        course.append(replace(lesson, chapter=chapter, name=name))
    return course


def _lesson(path: Path, table: _LessonTable) -> Lesson:
    def settings(values: dict[str, Any]) -> dict[str, Any]:
        return with_absolute_paths(dotted(values), path.parent)

    variants = grid(table.vary, path.parent) if table.vary else ()
    variants += tuple((variant.label, settings(variant.set)) for variant in table.compare)
    if table.seeds > 1 and not variants:
        variants = AS_IT_IS
    prose: dict[str, Any] = {
        key: " ".join(getattr(table, key).split()) for key in ("text", "look_for", "ask")
    }
    made: dict[str, Any] = {
        "pane": table.pane or ("compare" if variants else "train"),
        "claims": tuple(table.claims),
        "goal": table.goal and table.goal.model_copy(update={"solution": settings(table.goal.solution)}),
    }
    given = {key: value for key, value in table if key not in ("vary", "compare")}
    return Lesson(path, lesson_name(path), variants=variants, **given | prose | made)


def _require_consistent(lesson: Lesson) -> None:
    for claim in filter(None, (*lesson.claims, lesson.goal)):
        try:
            lesson.formula(claim)
        except UserError as error:
            raise UserError(f"check = {claim.check!r}: {error}") from None
    labels = [label for label, _ in lesson.variants]
    if lesson.claims and len(set(labels)) < len(labels):
        raise UserError("Two variants have the same label, so a claim could mean either.")
    if (predict := lesson.predict) and predict.right is not None and predict.right not in predict.choices:
        raise UserError(f"lesson.predict.right = {predict.right!r} is not one of its choices.")


def _error_message(problem: ErrorDetails) -> str:
    place = [str(part + 1 if isinstance(part, int) else part) for part in problem["loc"]]
    key = ".".join(["lesson", *(part for part in place if "[" not in part)])
    if problem["type"] == "extra_forbidden":
        known = [name for table in (_LessonTable, _Variant, Goal, Prediction) for name in table.model_fields]
        if len(place) > 1 and place[-1] in _LessonTable.model_fields:
            return f"{key} belongs to [lesson]. Move it above the first sub-table."
        return f"{key} is not part of a lesson.{near_miss(place[-1], known)}"
    if problem["type"] == "missing":
        return f"{key} is missing."
    return f"{key} = {problem['input']!r}: {problem['msg'].removeprefix('Input ')}."
