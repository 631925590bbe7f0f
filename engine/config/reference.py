"""The settings reference, docs/settings.md. `make settings` writes it."""

import json
import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from engine.config.families import BY_GRADIENT, described
from engine.config.fields import Setting, show
from engine.config.finetune import PAPER_TRAIN, SMALL_GPT
from engine.config.gpt import SWITCHES
from engine.config.root import SETTINGS, model_settings

INTRODUCTION = """\
# Settings

<!-- Generated from the declarations in engine/config. -->

Write a setting in a TOML file, or give it as `--set section.key=value`, where a string needs no quotes.
An empty value unsets a setting. So does `none`, unless the setting has a list of choices. `--set` refuses a
setting that would have no effect.

A file that starts with `extends = "mlp"` lists only what it changes. A path is relative to
the file that names it, or to the working folder when given by `--set`. A preset's values replace the
defaults below.

```sh
nplm-tui presets mlp > mine.toml
nplm-tui run mine.toml --set train.lr=0.003
```

The last column says when a setting can change once a run has started:

- **live**: at any step, in the playground or by `resume --set`. The run records the change.
- **resume**: by `resume --set`. Such a setting says where or how the run executes.
- Changing any other setting needs a new run. The exceptions are `train.minutes`, and the path of data or a
  base model that has moved: `resume --set` takes those.
"""
OWN_OPTIONS = """\
With `type = "FILE.py:Class"`, `model.options.NAME` is an argument of [your own model](your-own-model.md).
A run stores that file's text as `model.code`, and shows a hash of it as `model.version`. Neither can be set.
Changing `type` resets `layers`, `activation` and `norm`, since their meaning depends on the family.
"""
KINDS = {int: "whole number", float: "number", str: "text"}
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def reference() -> str:
    parts = [INTRODUCTION]
    for section, settings in groupby(SETTINGS.values(), lambda setting: setting.key.rpartition(".")[0]):
        parts.append(f"## `[{section}]`\n" if section else "## Top level\n")
        rows = [_row(each) for setting in settings for each in _family_variants(setting)]
        parts.append(_table(["key", "default", "values", "meaning", "only for", "changes"], rows))
        if section == "model":
            parts += [OWN_OPTIONS, "Each GPT switch that is unset takes its value from `style`:\n", _styles()]
        if section == "finetune":
            defaults = {"train": PAPER_TRAIN, "model": SMALL_GPT}
            rows = [[f"`{s}.{key}`", _code(v)] for s, values in defaults.items() for key, v in values.items()]
            parts += ["With this section, other defaults change too:\n", _table(["key", "default"], rows)]
    return "\n".join(parts)


def _family_variants(setting: Setting) -> list[Setting]:
    """Return one version of the setting for each different way in which the families declare it."""
    if not setting.key.startswith("model.") or not setting.only:
        return [setting]
    alike: dict[str, list[str]] = {}
    for family in setting.only["model.type"]:
        alike.setdefault(repr(described(family)[setting.key]), []).append(family)
    meanings = ((described(families[0])[setting.key], tuple(families)) for families in alike.values())
    return [replace(each, only=each.only | {"model.type": families}) for each, families in meanings]


def _condition(key: str, values: tuple[object, ...]) -> str:
    if {key: values} == BY_GRADIENT:
        return "models that learn by gradient"
    return f"{key.rpartition('.')[2]}: {', '.join(map(show, values))}"


def _styles() -> str:
    styles = SETTINGS["model.style"].choices
    implied = [model_settings(type="gpt", style=style, heads=1).implied() for style in styles]
    switches = (name for name in implied[0] if name in SWITCHES)
    return _table(["switch", *styles], [[f"`{n}`", *(_code(each[n]) for each in implied)] for n in switches])


def _row(setting: Setting) -> list[str]:
    conditions = (_condition(key, values) for key, values in setting.only.items())
    return [
        f"`{setting.key.rpartition('.')[2]}`",
        "unset" if setting.optional else _code(setting.default),
        _values(setting),
        setting.help.replace("*", r"\*"),
        "; ".join(conditions),
        "" if setting.when == "new" else setting.when,
    ]


def _values(setting: Setting) -> str:
    if setting.choices:
        return ", ".join(_code(choice).replace('"', "") for choice in setting.choices)
    kind = " or ".join(name for kind, name in KINDS.items() if kind in setting.types)
    limits = [f"{SIGNS[name]} {limit:,.15g}" for name, limit in setting.bounds.items()]
    return ", ".join([f"list, each a {kind}" if setting.is_list else kind, *limits])


def _code(value: object) -> str:
    return f"`{json.dumps(value)}`"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(), "utf-8")
