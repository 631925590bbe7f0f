"""Tiny labelled tables of each shape, and experiments on them."""

import random
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.experiment.opening import build_task
from engine.job import finish
from engine.tasks.labels.task import Labels
from tests.helpers import tiny

COLUMNS: dict[str, dict[str, Any]] = {
    "classify": {"data.text_columns": ["a"], "data.label_column": "ending"},
    "entail": {"data.text_columns": ["a", "b"], "data.label_column": "same"},
    "similarity": {"data.text_columns": ["a", "b"], "data.label_column": "share"},
    "choice": {"data.text_columns": ["a"], "data.choice_columns": ["x", "y"], "data.label_column": "right"},
}
SHAPES = list(COLUMNS)


def write_table(count: int = 160) -> Path:
    """Every label follows from the last letters of the texts."""
    pick = random.Random(0)

    def word(ending: str) -> str:
        return "".join(pick.choices("bdklm", k=pick.randint(2, 5))) + ending

    lines = ["a,b,x,y,ending,same,share,right"]
    for _ in range(count):
        a, b, right = word(pick.choice("aeo")), word(pick.choice("aeo")), pick.choice((1, 2))
        x, y = (word("a"), word("o")) if right == 1 else (word("o"), word("a"))
        same, share = "yes" if b[-1] == "a" else "no", 100.5 + 20 * (a + b).count("a")
        lines.append(f"{a},{b},{x},{y},{a[-1]},{same},{share},{right}")
    Path("table.csv").write_text("\n".join(lines) + "\n")
    return Path("table.csv").resolve()


def labelled(shape: str = "classify", values: dict[str, Any] | None = None, **train: Any) -> Config:
    table = Path("table.csv").resolve() if Path("table.csv").exists() else write_table()
    chosen = {
        "data.source": str(table),
        "data.kind": "labelled",
        "finetune.task": shape,
        "model.block_size": 16,
    }
    return tiny("gpt", chosen | COLUMNS[shape] | (values or {}), **train)


def built(config: Config) -> Labels:
    task = finish(build_task(config))
    assert isinstance(task, Labels)
    return task
