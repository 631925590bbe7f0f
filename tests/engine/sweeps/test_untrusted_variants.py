"""Code that lacks consent refuses the whole comparison, even where other variants could train."""

from pathlib import Path

import pytest

from tests.engine.models.own import TELLTALE, USE_IT, preset, write_model
from tests.helpers import command

LESSON = """extends = "tiny.toml"
[lesson]
title = "t"
question = "q"
text = "x"
look_for = "l"
vary = ["model.type=mlp,mine.py:Net"]
"""


@pytest.mark.parametrize(
    "line",
    [
        "run lesson.toml",
        "check lesson.toml",
        "check lesson.toml --seeds 2",
        "sweep tiny.toml --vary finetune.base=ours,theirs",
    ],
)
def test_it_exits_with_2_and_names_the_flag(line, monkeypatch):
    write_model(code=TELLTALE)
    assert command("run", preset(steps=2), "--out", "ours").status == 0
    assert command("run", preset(steps=2), *USE_IT, "--out", "theirs").status == 0
    Path("lesson.toml").write_text(LESSON)
    Path("it-ran").unlink()
    monkeypatch.setenv("NPLM_TUI_CACHE", str(Path("strangers-cache").resolve()))

    refused = command(*line.split())
    assert refused.status == 2 and "--trust-code" in refused.err and not Path("it-ran").exists()
    assert command(*line.split(), "--trust-code").status == 0 and Path("it-ran").exists()
