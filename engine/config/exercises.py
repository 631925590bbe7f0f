"""The exercises' files. Each is kept with its answer, which a learner's copy lacks."""

import re
from functools import cache
from pathlib import Path
from typing import Any, Literal

from engine.atomic import write_text
from presets import EXERCISES

Exercise = Literal["forward", "cross_entropy", "lr_finder", "batch_norm", "attention", "block"]
ANSWER = re.compile(r"# >>> the answer\n.*?# <<<", re.DOTALL)
BLANK = "raise NotImplementedError  # write your code in place of this line"


def solved(exercise: str) -> str:
    return (EXERCISES / f"{exercise}.py").read_text("utf-8")


@cache  # the playground asks at every frame
def unsolved(exercise: str) -> str:
    return ANSWER.sub(BLANK, solved(exercise))


def read_attempt(file: Path) -> str:
    """It need not be valid Python: the check says so, as it does of any other mistake."""
    return file.read_text("utf-8-sig", errors="replace")


def exercise_values(exercise: str) -> dict[str, Any]:
    """The settings that train the learner's copy, which need not exist yet."""
    file = Path("exercises", f"{exercise}.py").resolve()
    code = read_attempt(file) if _has_attempt(file) else unsolved(exercise)
    return {"model.type": f"{file}:Net", "model.exercise": exercise, "model.code": code}


def hand_out(exercise: str, file: Path) -> bool:
    """Writes the learner's copy, unless there is one. Says whether it did."""
    if _has_attempt(file):
        return False
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, unsolved(exercise))
    return True


def _has_attempt(file: Path) -> bool:
    """An empty file holds no work to lose, and an editor can leave one on a full disk."""
    return file.is_file() and file.stat().st_size > 0


def own_part(code: str) -> str:
    """Of a learner's copy: without the model around their functions, or the imports."""
    return code[max(0, code.find("\ndef ")) :].partition("\nclass Net(")[0].strip()
