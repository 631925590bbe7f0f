"""What each command prints, for a script and for a person."""

import math
from pathlib import Path

import pytest

from engine.events import Progress, Working
from presets import preset_files
from tests.helpers import command, tiny, train, write_preset, write_words
from tests.systems.marks import names_files_freely
from tui_app.cli import options, watch

RUN_KEYS = "run_dir status step parameters train_loss val_loss train_seconds"


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        ("run tiny.toml", RUN_KEYS),
        ("resume runs/tiny-1", RUN_KEYS),
        ("fork runs/tiny-1", RUN_KEYS),
        ("sample runs/tiny-1", "samples"),
        ("eval runs/tiny-1", "loss perplexity"),
        ("lr-find tiny.toml --set probe.lr_steps=200", "suggested_lr"),
        ("overfit tiny.toml --set probe.overfit_examples=2", "loss floor passed"),
        ("sweep tiny.toml --vary model.block_size=2", "rows"),
        ("data tiny.toml", "items vocab_size duplicates"),
        ("presets", "presets"),
        ("presets tiny.toml", "toml settings"),
        ("runs", "runs"),
    ],
)
def test_a_command_gives_one_json_object_or_plain_lines(arguments, keys):
    train(tiny(), until=10)
    write_preset(tiny())
    result = command(*arguments.split(), "--json")
    assert result.status == 0
    assert set(keys.split()) <= {key for key, value in result.json.items() if value is not None}
    plain = command(*arguments.split())
    assert plain.status == 0 and plain.out.strip() and "\x1b" not in plain.out + plain.err


@pytest.mark.parametrize("arguments", ["run nowhere", "run", "sample runs/x -n many"])
def test_bad_input_is_json_too(arguments):
    result = command(*arguments.split(), "--json")
    assert result.refusal and result.json["error"]


def test_a_failed_check_exits_with_1():
    result = command("overfit", write_preset(tiny()), "--set", "probe.overfit_steps=1", "--json")
    assert (result.status, result.json["passed"]) == (1, False)


def test_help_and_version():
    assert "--set KEY=VALUE" in command("run", "--help").out
    assert command("--version").out.startswith("nplm-tui 0.")


def test_the_list_of_presets_marks_downloads():
    lines = {line.split()[0]: line for line in command("presets").out.splitlines()}
    assert sorted(lines) == list(preset_files())
    assert "(download)" in lines["shakespeare-quick"] and "(download)" not in lines["mlp"]


@pytest.mark.parametrize("options", [[], ["--set", "seed=3"]])
def test_a_printed_preset_runs(options):
    Path("preset.toml").write_text(command("presets", "mlp-2d", *options).out)
    result = command("run", "preset.toml", "--set", "train.steps=2", "--set", f"data.source={write_words()}")
    assert result.status == 0 and "finished at step 2" in result.out


def test_eval_agrees_with_the_run_and_ignores_dropout():
    run = train(tiny("gpt", {"model.dropout": 0.5}))
    first, second = (command("eval", run.path, "--json").json for _ in range(2))
    assert first == second
    assert first["loss"] == run.status().metrics["val_loss"] == pytest.approx(math.log(first["perplexity"]))


def test_scoring_test_is_counted():
    run = train(tiny())
    assert command("eval", run.path, "--split", "train", "--json").json["test_scores"] == 0
    command("eval", run.path, "--split", "test")
    assert "scored 2 times" in command("eval", run.path, "--split", "test").err
    assert command("runs", "--json").json["runs"][0]["test_scores"] == 2


def test_an_empty_split_is_not_scored():
    run = train(tiny("mlp", {"data.fractions": [0.9, 0.1, 0.0]}))
    assert "nothing to score" in command("eval", run.path, "--split", "test").refusal
    assert run.test_score_count() == 0


@pytest.mark.parametrize("model", ["bigram", "mlp", "gpt"])
@pytest.mark.parametrize("kind", ["lines", "text"])
@pytest.mark.parametrize("text", ["", "a", "a\nb\n", "ann\nbo\ncy\ndi\ned\n"])
def test_a_tiny_file_trains_or_is_refused_with_its_size(model, kind, text):
    Path("words.txt").write_text(text)
    config = tiny(model, {"data.kind": kind, "model.block_size": 32}, steps=2)
    result = command("run", write_preset(config), "--out", "run", "--json")
    if result.status or len(text) < 2:
        assert any(character.isdigit() for character in result.refusal.rpartition("words.txt")[2])
    else:
        assert math.isfinite(result.json["val_loss"])
        assert command("sample", "run", "--max-tokens", 40).status == 0


@names_files_freely
def test_escape_bytes_in_data_names_and_errors_are_shown_as_text():
    name = "[b\x1b[31m.txt"
    Path(name).write_text("".join(f"\x1b[2J[/x]{n}\n" for n in range(30)))
    preset = write_preset(tiny("bigram", {"data.source": str(Path(name).resolve())}))
    folder = "runs/[/\x1b]0;x"
    results = [
        command("data", preset),
        command("run", preset, "--out", folder),
        command("sample", folder, "--prompt", "\x1b[2J[/x]"),
        command("runs"),
        command("sweep", preset, "--vary", f"data.source={name}"),
        command("run", "\x1b[2J[/x]"),
        command("sample", "--\x1b[2J"),
    ]
    assert [result.status for result in results] == [0] * 5 + [2] * 2
    for result in results:
        assert "\x1b" not in result.out + result.err and "\\x1b" in result.out + result.err
    assert results[2].out.startswith("\\x1b[2J[/x]")


@names_files_freely
def test_a_file_name_that_is_not_utf8_is_refused():
    name = write_words().rename("caf\udce9.txt").name
    assert "not UTF-8" in command("run", write_preset(tiny()), "--set", f"data.source={name}").refusal
    assert "not UTF-8" in command("run", "tiny.toml", "--out", "caf\udce9").refusal


def test_plain_progress_is_calm_and_never_repeats(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(watch.time, "monotonic", lambda: clock[0])

    def an_hour():
        for second in range(1, 3601):
            clock[0] = second
            yield Working("waiting") if second < 600 else Progress(Path(), second, 3600, 2.0, 0.1, 1.0, None)

    options.watch(an_hour())
    lines = capsys.readouterr().err.splitlines()
    assert 40 < len(lines) < 60 and len(set(lines)) == len(lines)
