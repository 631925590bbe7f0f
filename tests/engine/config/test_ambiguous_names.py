"""A name that could be something built in or a path is refused, and both spellings that it offers work."""

import re
from pathlib import Path

import pytest

import nplm_tui
from engine.config.files import find_preset, load_config
from engine.errors import UserError
from engine.runs.folder import RunFolder
from presets import preset_files
from tests.helpers import command, tiny, train, write_categories, write_preset, write_words
from tui_app.playground.experiments import resolve


def spellings(attempt, name):
    """Of the built-in one and of the path, as the refusal gives them."""
    with pytest.raises(UserError) as refusal:
        attempt(name)
    return re.search(r"Write (\S+) for the first, or (\S+) for the second", str(refusal.value)).groups()


@pytest.mark.parametrize("key", ["data.source", "data.val_source", "data.test_source"])
@pytest.mark.parametrize("make", [write_words, write_categories])
def test_a_source(key, make):
    def source(name):
        return load_config("mlp", [f"{key}={name}"]).get(key)

    path = make("names")
    assert [source(name) for name in spellings(source, "names")] == ["names", str(path)]


def test_a_file_to_fit():
    write_categories("names")
    assert "builtin:names" in command("fit", "names").refusal
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["gru", "none"])
def test_a_base(name):
    def base(name):
        return load_config("finetune-names", [f"finetune.base={name}"]).finetune.base

    RunFolder.create(tiny(), Path(name))
    assert [base(each) for each in spellings(base, name)] == [name, str(Path(name).resolve())]


def test_a_preset_also_where_a_file_extends_it():
    def extended(name):
        Path("mine.toml").write_text(f'extends = "{name}"')
        return load_config("mine.toml")

    write_preset(tiny("gpt"), "gru")
    for load in (load_config, extended):
        assert [load(name).model.type for name in spellings(load, "gru")] == ["gru", "gpt"]


def test_a_lesson_is_built_in_under_either_spelling():
    assert find_preset("builtin:lesson:bigram") == find_preset("lesson:bigram")


def test_what_the_playground_opens():
    def opened(name):
        return resolve(name, [])[0].run_dir

    RunFolder.create(tiny(), Path("gru"))
    assert [opened(name) for name in spellings(opened, "gru")] == [None, Path("gru")]


def test_a_folder_that_could_not_be_meant_is_ignored():
    train(tiny(), until=1).path.rename("names")
    Path("gru").mkdir()
    config = load_config("gru", ["data.source=names", "finetune.base=gru"])
    assert (config.data.source, config.finetune.base) == ("names", "gru")


def test_a_stored_run_and_a_built_in_preset_never_become_ambiguous():
    run = train(tiny(values={"data.source": "names", "data.limit": 100}), until=5)
    for folder in (Path(), run.path):
        for name in ("names", *preset_files()):
            write_words(folder / name, 5)
    assert command("resume", run.path).status == 0
    assert load_config(str(run.config_file)).data.source == "names"
    assert command("report", run.path, "--to", "report.html").status == 0
    assert command("data", "builtin:finetune-names").status == 0


def test_a_path_object_is_always_a_path():
    path = write_words("names")
    run = nplm_tui.train("mlp", {"data.source": Path("names"), "train.steps": 1})
    assert RunFolder(run.path).config().data.source == str(path)


def test_a_misspelt_built_in_name_is_named():
    assert "no built-in preset called grru" in command("run", "builtin:grru").refusal


def test_an_empty_name_is_not_taken_for_the_working_folder():
    Path("mine.toml").write_text('extends = ""')
    assert "name is empty" in command("run", "mine.toml").refusal
