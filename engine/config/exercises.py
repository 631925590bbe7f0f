"""The files of the coding exercises. Each is stored with its answer, which is cut from a learner's copy."""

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


@cache  # The playground calls this for every frame.
def unsolved(exercise: str) -> str:
    return ANSWER.sub(BLANK, solved(exercise))


def read_attempt(file: Path) -> str:
    """Read a learner's file. It need not be valid Python, since the exercise's check reports that."""
    return file.read_text("utf-8-sig", errors="replace")


def exercise_values(exercise: str) -> dict[str, Any]:
    """Return the settings that train the learner's copy of an exercise, which need not exist yet."""
    file = Path("exercises", f"{exercise}.py").resolve()
    code = read_attempt(file) if _has_attempt(file) else unsolved(exercise)
    return {"model.type": f"{file}:Net", "model.exercise": exercise, "model.code": code}


def hand_out(exercise: str, file: Path) -> bool:
    """Write the learner's copy, unless one exists. Return whether it was written."""
    if _has_attempt(file):
        return False
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, unsolved(exercise))
    return True


def _has_attempt(file: Path) -> bool:
    """An empty file does not count as an attempt. An editor can leave one behind on a full disk."""
    return file.is_file() and file.stat().st_size > 0


def own_part(code: str) -> str:
    """Return only the functions of a learner's copy, without the imports or the model around them."""
    return code[max(0, code.find("\ndef ")) :].partition("\nclass Net(")[0].strip()
