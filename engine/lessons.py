"""Lessons: a preset file with a [lesson] table that says what to ask and what to look for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from engine.config import Config
from engine.config.fields import Section
from engine.config.files import load_config, read_toml, with_absolute_paths
from engine.config.root import check, dotted
from engine.errors import UserError
from engine.pictures import InsideView
from engine.runs.choice import Choice
from engine.sweeps.plan import AS_IT_IS, Variants, grid
from presets import LESSONS

Pane = Literal["train", "lr", "overfit", "inside", "trace", "sample", "compare", "data", "results"]
View = Literal[""] | InsideView


class _Variant(Section):
    label: str
    set: dict[str, Any] = Field(default_factory=dict)


class _Table(Section):
    title: str
    question: str
    text: str
    look_for: str
    pane: Pane | None = None
    view: View = ""
    pace: float | None = Field(None, gt=0)
    vary: list[str] = Field(default_factory=list)
    compare: list[_Variant] = Field(default_factory=list)
    seeds: int = Field(1, ge=1)
    checkpoint: Choice = "auto"


class _File(Section):
    lesson: _Table


@dataclass(frozen=True)
class Lesson:
    path: Path
    name: str
    title: str
    question: str
    text: str
    look_for: str
    pane: Pane
    view: View
    pace: float | None
    variants: Variants
    seeds: int
    checkpoint: Choice

    def config(self) -> Config:
        return load_config(str(self.path))


def is_lesson(path: Path) -> bool:
    return "lesson" in read_toml(path)


def load_lesson(path: Path) -> Lesson:
    path, tables = path.absolute(), read_toml(path)
    if "lesson" not in tables:
        raise UserError(f"{path} has no [lesson] table.")
    try:
        table = check(_File, {"lesson": tables["lesson"]}).lesson
        variants = grid(table.vary) if table.vary else ()
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    variants += tuple((v.label, with_absolute_paths(dotted(v.set), path.parent)) for v in table.compare)
    if table.seeds > 1 and not variants:
        variants = AS_IT_IS
    return Lesson(
        path=path,
        name=path.stem.lstrip("0123456789-") or path.stem,
        title=table.title,
        question=table.question,
        text=" ".join(table.text.split()),
        look_for=" ".join(table.look_for.split()),
        pane=table.pane or ("compare" if variants else "train"),
        view=table.view,
        pace=table.pace,
        variants=variants,
        seeds=table.seeds,
        checkpoint=table.checkpoint,
    )


def load_lessons(folder: Path = LESSONS) -> list[Lesson]:
    """In the order of their file names. Other TOML files, such as shared presets, are passed over."""
    lessons = [load_lesson(path) for path in sorted(folder.glob("*.toml")) if is_lesson(path)]
    if not lessons:
        raise UserError(f"{folder} is no run, and holds neither runs nor a TOML file with a [lesson] table.")
    return lessons
