"""Nothing that a TOML or a run folder brings is run without a yes."""

import re
from pathlib import Path

import pytest

from tests.engine.models.own import TELLTALE, USE_IT, preset, write_model
from tests.helpers import command

RAN = Path("it-ran")


@pytest.fixture
def become_a_stranger(monkeypatch):
    """Who has agreed to nothing."""

    def become():
        monkeypatch.setenv("NPLM_TUI_CACHE", str(Path("strangers-cache").resolve()))
        RAN.unlink(missing_ok=True)

    return become


@pytest.fixture
def _received(become_a_stranger):
    """A run, a TOML and a lesson, from someone else."""
    write_model(code=TELLTALE)
    assert command("run", preset(steps=2), *USE_IT, "--out", "theirs").status == 0
    Path("theirs.toml").write_text('extends = "tiny.toml"\n[model]\ntype = "mine.py:Net"\n')
    lesson = (
        '[lesson]\ntitle = "t"\nquestion = "q"\ntext = "x"\nlook_for = "l"\nvary = ["model.type=mine.py:Net"]'
    )
    Path("lesson.toml").write_text(f'extends = "tiny.toml"\n{lesson}\n')
    become_a_stranger()


@pytest.mark.usefixtures("_received")
@pytest.mark.parametrize(
    "line",
    [
        *("run theirs.toml", "run theirs/config.toml", "run lesson.toml", "resume theirs", "fork theirs"),
        *(
            "sample theirs",
            "eval theirs",
            "score theirs ba",
            "trace theirs ba",
            "run tiny.toml theirs.toml",
            "neighbours theirs a",
            "export theirs --to out",
        ),
        *("lr-find theirs.toml", "sweep theirs.toml --vary seed=1", "report theirs --to page.html"),
        "overfit theirs.toml --set probe.overfit_examples=2",
        "run tiny.toml --set finetune.base=theirs",
        "run tiny.toml --set finetune.base=theirs.toml",
    ],
)
def test_a_command_refuses_names_the_flag_and_remembers_a_yes(line):
    assert "--trust-code" in command(*line.split()).refusal
    assert not RAN.exists() and not list(Path().glob("runs/*"))
    assert command(*line.split(), "--trust-code").status == 0
    assert RAN.exists() and command("sample", "theirs").status == 0


@pytest.mark.usefixtures("_received")
@pytest.mark.parametrize("line", ["runs .", "data theirs.toml", "presets theirs.toml"])
def test_what_needs_no_model_runs_no_code(line):
    assert command(*line.split()).status == 0 and not RAN.exists()


@pytest.mark.usefixtures("_received")
def test_a_yes_is_for_that_text_alone():
    assert command("run", "theirs.toml", "--trust-code").status == 0
    write_model(code=TELLTALE + "# changed\n")
    assert "--trust-code" in command("run", "theirs.toml").refusal
    assert command("run", "theirs.toml", *USE_IT).status == 0


@pytest.mark.usefixtures("_received")
def test_naming_another_file_is_no_yes_to_the_code_in_the_settings():
    write_model()
    assert command("run", "theirs/config.toml", *USE_IT).status == 0 and not RAN.exists()
    assert "--trust-code" in command("sample", "theirs").refusal


@pytest.mark.usefixtures("_received")
def test_the_refusal_points_to_the_text_that_would_run():
    write_model()
    Path("theirs/model.py").write_text("# nothing to see")
    to_read = re.search(r"Read (.*) and, if", command("sample", "theirs").refusal)[1]
    assert Path(to_read).read_text() == TELLTALE
