"""Settings to TOML and back, and TOML as people save it."""

from pathlib import Path
from typing import Any

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from engine.config import Config
from engine.config.fields import Setting, show
from engine.config.files import SOURCE_KEYS, load_config, to_toml, with_absolute_paths
from engine.config.root import SETTINGS
from engine.errors import UserError
from presets import preset_files

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=12)


def values_of(setting: Setting) -> st.SearchStrategy[Any]:
    kinds = {int: st.integers(1, 5000), float: st.floats(0, 1) | st.floats(1, 1e30), str: TEXT}
    scalar = st.one_of(*map(st.just, setting.choices), *(kinds[k] for k in kinds if k in setting.types))
    return st.lists(scalar, min_size=1, max_size=3) if setting.is_list else scalar


@st.composite
def configs(draw: st.DrawFn) -> Config:
    config = Config()
    for key in draw(st.lists(st.sampled_from(list(SETTINGS)), max_size=12)):
        values = with_absolute_paths({key: draw(values_of(SETTINGS[key]))}, Path("/data"))
        try:
            if SETTINGS[key].when == "live" and draw(st.booleans()):
                config = config.changed(draw(st.integers(0, 99)), values)
            else:
                config = config.with_values(values)
        except UserError:
            continue
    return config


@SEEDED
@given(configs(), st.booleans())
def test_settings_survive_toml(config, everything):
    Path("saved.toml").write_text(to_toml(config, everything=everything), encoding="utf-8")
    assert load_config("saved.toml") == config


@SEEDED
@given(st.sampled_from(list(SETTINGS)), TEXT)
def test_anything_typed_is_taken_or_refused_in_words(key, text):
    try:
        config = load_config("mlp", [f"{key}={text}"])
    except UserError as error:
        assert key.partition(".")[0] in str(error)
    else:
        assert to_toml(config)


@pytest.mark.parametrize("name", preset_files())
def test_a_preset_reads_back_from_toml_and_from_its_shown_values(name):
    config = load_config(name)
    Path("saved.toml").write_text(to_toml(config), encoding="utf-8")
    assert load_config("saved.toml") == config
    shown = [f"{key}={show(config.get(key))}" for key in SETTINGS if config.get(key) is not None]
    assert load_config(name, shown) == config


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_preset_saved_on_windows_is_the_same(encoding, line_end):
    text = preset_files()["mlp"].read_text("utf-8")
    Path("mine.toml").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert load_config("mine.toml") == load_config("mlp")


@pytest.mark.parametrize("key", SOURCE_KEYS)
def test_paths_are_relative_to_the_file_or_to_the_working_folder(key, tmp_path):
    Path("lab").mkdir()
    Path("lab/mine.toml").write_text(f'{key} = "a.txt"')
    assert load_config("lab/mine.toml").get(key) == str(tmp_path / "lab" / "a.txt")
    assert load_config("lab/mine.toml", [f"{key}=b.txt"]).get(key) == str(tmp_path / "b.txt")


@pytest.mark.parametrize("earlier", ["minutes", "epochs"])
def test_steps_replace_a_length_that_was_set_earlier(earlier):
    Path("base.toml").write_text(f"train.{earlier} = 3")
    Path("mine.toml").write_text('extends = "base.toml"\ntrain.steps = 7')
    for config in (load_config("mine.toml"), load_config("base.toml", ["train.steps=7"])):
        assert (config.train.steps, config.get(f"train.{earlier}")) == (7, None)


def test_changes_apply_from_their_step_and_can_unset():
    config = Config().changed(10, {"train.lr": 0.5, "train.eval_every": 3})
    config = config.changed(20, {"train.eval_every": None})
    seen = [(config.at(step).train.lr, config.at(step).train.eval_every) for step in (9, 10, 20)]
    assert seen == [(0.1, None), (0.5, 3), (0.5, None)]
