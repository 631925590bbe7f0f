"""The list of model families, and the [model] section that their settings make together."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import create_model

from engine.config.fields import Setting, describe
from engine.config.model import ModelSettings
from engine.errors import UserError

# For each value of model.type, the model's class. It is in engine/models/, in the file of that name.
FAMILIES = {
    "bigram": "Bigram",
    "mlp": "MLP",
    "gpt": "GPT",
}


def _declared(family: str) -> type[ModelSettings]:
    """Runs only the file's `Settings` class. The rest needs torch, which takes seconds to import."""

    def is_needed(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.ImportFrom):
            return (statement.module or "").startswith(("typing", "pydantic", "engine.config"))
        return isinstance(statement, ast.ClassDef) and statement.name == "Settings"

    path = Path(__file__).parents[1] / "models" / f"{family}.py"
    statements = list(filter(is_needed, ast.parse(path.read_bytes(), path).body))
    names: dict[str, Any] = {"__name__": __name__}
    try:
        exec(compile(ast.Module(statements, []), path, "exec"), names)
        return cast(type[ModelSettings], names["Settings"])
    except (NameError, KeyError) as error:
        rule = "It needs a class Settings that uses only imports from typing, pydantic and engine.config."
        raise UserError(f"{path}: {error!r}. {rule}") from None


DECLARED = {family: _declared(family) for family in FAMILIES}
BY_GRADIENT = {"model.type": tuple(name for name, each in DECLARED.items() if each.learns_by_gradient)}


def _section(own: type[ModelSettings]) -> type[ModelSettings]:
    """It holds the other families' settings too, so that changing model.type loses none of them."""
    fields: dict[str, Any] = {}
    for name, field in (item for each in DECLARED.values() for item in each.model_fields.items()):
        if name in fields and repr(fields[name][1]) != repr(field):
            raise UserError(f"Two families declare model.{name} differently. Rename one, or make them alike.")
        kind: Any = Literal[tuple(FAMILIES)] if name == "type" else field.annotation
        fields[name] = (kind | None if field.default is None else kind, field)
    return create_model("Settings", __base__=own, **fields)


SECTIONS = {family: _section(declared) for family, declared in DECLARED.items()}


def section_for(values: Mapping[str, Any]) -> type[ModelSettings]:
    """For a type that is unknown, any section will do to refuse it."""
    return SECTIONS.get(str(values.get("type")), SECTIONS["mlp"])


def described() -> dict[str, Setting]:
    """Each setting of [model], and which families use it."""
    settings = {}
    for key, setting in describe(section_for({}), "model.").items():
        name = key.removeprefix("model.")
        users = (family for family, own in DECLARED.items() if name in set(own.model_fields) - own.unused)
        settings[key] = replace(setting, only={"model.type": tuple(users)} | setting.only)
    about = " ".join(f"{family}: {each.about}." for family, each in DECLARED.items())
    return settings | {"model.type": replace(settings["model.type"], help=about, only={})}
