"""Reading settings from presets, TOML files and --set options, and writing them as TOML."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from os.path import expanduser
from pathlib import Path
from typing import Any, get_args

import tomli_w
import webencodings

from engine.config.data import BUILT_IN_SOURCES, DOWNLOADED_SOURCES
from engine.config.exercises import Exercise, exercise_values
from engine.config.families import AMBIGUOUS, outdated_by
from engine.config.fields import OPTIONS, parse_option, unknown_key
from engine.config.migration import FORMAT_VERSION, migrated, require_known_format
from engine.config.own import OWN_TYPE, split_type
from engine.config.places import (
    BUILT_IN,
    LESSON,
    as_a_path,
    built_in_base,
    built_in_preset,
    built_in_source,
    values_found_again,
)
from engine.config.root import SETTINGS, Config, dotted, merged, validated, with_one_length
from engine.errors import UserError, require_utf8_name
from engine.text import near_miss, shell_quoted, unicode_escape
from presets import PURPOSES, lesson_files, preset_files

SOURCE_KEYS = ("data.source", "data.val_source", "data.test_source")


def load_config(preset: str, assignments: Iterable[str] = ()) -> Config:
    """Load a built-in preset or a TOML file, and apply `section.key=value` assignments to it."""
    return validated(merged(merged({}, read_values(find_preset(preset))), parse_assignments(assignments)))


def is_base_recipe(base: str) -> bool:
    """Return whether finetune.base is a preset or TOML file, which is trained to get the model to adapt."""
    return base in preset_files() or os.path.isfile(base)  # noqa: PTH113 (never raises)


def load_base_recipe(base: str) -> Config:
    """Load the settings that pretrain the base model. Paths are absolute by now, so a name is a preset."""
    return load_config(BUILT_IN + base if base in preset_files() else base)


def find_preset(name: str, folder: Path = Path()) -> Path:
    if not name:
        raise UserError("The preset's name is empty. See: nplm-tui presets")
    built_in = preset_files()
    if bare := built_in_preset(name, folder):
        return built_in.get(bare) or _built_in_lesson(bare.removeprefix(LESSON))
    path = folder / expanduser(name)
    if path.is_dir():
        is_course = any(path.glob("*.toml")) and not (path / "config.toml").exists()
        hint = "To take its lessons: nplm-tui open" if is_course else "To go on with a run: nplm-tui resume"
        raise UserError(f"{name} is a folder, not a preset. {hint} {shell_quoted(name)}")
    if not path.exists():
        raise UserError(
            f"{name} is neither a preset nor a file.{near_miss(name, list(built_in))} See: nplm-tui presets"
        )
    return path


def lesson_name(path: Path) -> str:
    return path.stem.lstrip("0123456789-") or path.stem


def _built_in_lesson(name: str) -> Path:
    files = lesson_files()
    for number, path in enumerate(files, 1):
        if name in (lesson_name(path), path.stem, str(number)):
            return path
    hint = near_miss(name, map(lesson_name, files))
    raise UserError(f"There is no lesson {name}.{hint} See: nplm-tui lessons")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(webencodings.decode(path.read_bytes(), "utf-8", "strict")[0])
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        source = shell_quoted(f"data.source={as_a_path(path)}")
        hint = "" if path.suffix == ".toml" else f" To train on it: nplm-tui run mlp --set {source}"
        raise UserError(f"{path} is not valid TOML: {error}.{hint}") from None


def read_values(path: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Read a file's settings by dotted key, on top of those of the preset that it `extends`."""
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself.")
    tables = read_toml(path)
    if not tables:  # A failed `presets NAME > file` leaves an empty file.
        raise UserError(
            f"{path} holds no settings. To start one: nplm-tui presets mlp > {shell_quoted(path)}"
        )
    is_a_run = "format" in tables
    version, old_folder = tables.pop("format", FORMAT_VERSION), tables.pop("folder", None)
    require_known_format(version, path)
    tables = migrated(tables, version)
    lesson = tables.pop("lesson", None)
    inherited = {}
    if "extends" in tables:
        parent = find_preset(str(tables.pop("extends")), path.parent)
        inherited = read_values(parent, (*extended_by, path.resolve()))
    for name in {key.partition(".")[0] for key in SETTINGS if "." in key}:
        if not isinstance(tables.get(name, {}), dict):
            raise UserError(f"{path}: {name} is a section. Write [{name}], with its settings below it.")
    values = dotted(tables)
    if is_a_run:
        values = _with_explicit_names(values_found_again(values, old_folder and str(old_folder), path.parent))
    values = with_one_length(with_absolute_paths(values, path.parent))
    if isinstance(lesson, dict) and lesson.get("exercise") in get_args(Exercise):
        values |= exercise_values(lesson["exercise"])
    outdated: set[str] = set()
    if "model.type" in values:
        outdated |= outdated_by(values["model.type"], inherited.get("model.type"))
    if values.get("data.source", inherited.get("data.source")) != inherited.get("data.source"):
        outdated.add("data.read_as_format")  # Release 0.2.0's reading rules apply only to the original data.
    return {key: value for key, value in inherited.items() if key not in outdated} | values


def _with_explicit_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """Mark bare names as built in. A run records its paths in full, so a bare name cannot be a path."""
    known = dict.fromkeys(SOURCE_KEYS, BUILT_IN_SOURCES) | {"finetune.base": (*preset_files(), "none")}
    return {key: BUILT_IN + value if value in known.get(key, ()) else value for key, value in values.items()}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"{assignment} needs a value, as in train.lr=0.01.")
        values[key.strip()] = parse_value(key.strip(), text)
    return values


def parse_value(key: str, text: str, folder: Path = Path()) -> Any:
    """Parse the text typed for one setting. A path is relative to `folder`."""
    if key.startswith(OPTIONS):
        return parse_option(text.strip())
    if key not in SETTINGS:
        raise UserError(unknown_key(key, SETTINGS))
    return with_absolute_paths({key: SETTINGS[key].parse(text)}, folder)[key]


def with_absolute_paths(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute, so that a run finds its files from any folder. Built-in names stay as they are."""

    def absolute(name: str) -> str:
        path = (folder / expanduser(name)).resolve()
        require_utf8_name(path)
        return str(path)

    def resolved(key: str, value: Any) -> Any:
        if not isinstance(value, str) or not value or "\0" in value:
            return value
        if key in SOURCE_KEYS:
            return built_in_source(value, folder) or absolute(value)
        if key == "finetune.base" and not value.startswith("hf:"):
            return built_in_base(value, folder) or absolute(value)
        if key == "model.type" and OWN_TYPE.fullmatch(value):
            file, class_name = split_type(value)
            return f"{absolute(file)}:{class_name}"
        return value

    return {key: resolved(key, value) for key, value in values.items()}


def to_toml(config: Config, *, everything: bool = False) -> str:
    """Write commented TOML that `run` accepts. A run stores `everything`, since defaults may change."""
    settings, plain = config.settings, validated({"finetune": {}} if config.finetune else {})
    defaults = {key: plain.get(key) for key in settings}
    defaults |= {f"model.{name}": settings[f"model.{name}"].default for name in AMBIGUOUS}
    keys = [
        key
        for key in settings
        if config.get(key) is not None
        and (everything or config.uses(key) or config.get(key) != defaults[key])
    ]
    lines = []
    for section, members in groupby(keys, key=lambda key: key.rpartition(".")[0]):
        if section:
            lines += ["", f"[{section}]"]
        for key in members:
            lines.append(f"{toml_line(key.rpartition('.')[2], config.get(key)):<27} # {settings[key].help}")
        if section == "data" and everything and (old := config.data.read_as_format):
            lines.append(f"{f'read_as_format = {old}':<27} # This run reads its data as release 0.2.0 did.")
        if section == "model" and everything and (code := config.get("model.code")):
            lines.append(tomli_w.dumps({"code": code}, multiline_strings=True).rstrip("\n"))
        if section == "model" and (published := config.get("model.transformers_config")):
            lines.append(toml_line("transformers_config", published))
    for change in config.changes:
        values = ", ".join(toml_line(key, value) for key, value in change.set.items())
        lines += ["", "[[changes]]", f"step = {change.step}", f"set = {{ {values} }}"]
    return "\n".join(lines) + "\n"


def toml_line(name: str, value: Any) -> str:
    """Write one assignment on one line. Unprintable characters are escaped, so it is safe to print."""
    lines = tomli_w.dumps({name: value}, indent=0)
    line = lines.replace(",\n]", "]").replace(",\n", ", ").replace("\n", "")
    return "".join(each if each.isprintable() else unicode_escape(each) for each in line)


@dataclass(frozen=True)
class PresetInfo:
    name: str
    description: str  # This is the file's first line.
    needs_download: bool
    purpose: str  # This is the heading that the preset is listed under.
    time: str  # This is a rough training time on two cores.


def catalogue() -> list[PresetInfo]:
    """List the presets, grouped by purpose. A file that a user has added to presets/ comes last."""
    presets, files = [], preset_files()
    listed = {name: (purpose, time) for purpose, times in PURPOSES.items() for name, time in times.items()}
    for name in listed | files:
        values = read_values(path := files[name])
        downloads = values.get("data.source") in DOWNLOADED_SOURCES
        downloads |= values.get("finetune.base", "").startswith("hf:")
        description = path.read_text("utf-8").partition("\n")[0].lstrip("# ")
        presets.append(PresetInfo(name, description, downloads, *listed.get(name, ("Others", ""))))
    return presets
