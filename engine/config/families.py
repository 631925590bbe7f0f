"""The model families (values of model.type), and the [model] section that is built from their settings."""

import ast
import json
import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import create_model

from engine.config.fields import Setting, describe, setting
from engine.config.model import ModelSettings
from engine.config.own import OWN, OWN_TYPE, OwnSettings
from engine.errors import UserError

PUBLISHED = "transformers"  # This is the model.type of a model that the transformers library builds.
# This maps each model.type to its class, which is in engine/models/<model.type>.py.
FAMILIES = {
    "bigram": "Bigram",
    "ngram": "NGram",
    "neural_bigram": "NeuralBigram",
    "bow": "BagOfWords",
    "mlp": "MLP",
    "wavenet": "WaveNet",
    "rnn": "RNN",
    "gru": "GRU",
    "lstm": "LSTM",
    "gpt": "GPT",
}


class PublishedSettings(ModelSettings):
    name = "A published model"
    about = "set by a published base other than GPT-1, GPT-2 or a plain Llama"
    unused = frozenset({"embedding_dim", "hidden_size"})

    # This is the text of the model's config.json. Storing it lets the model be built without the hub.
    transformers_config: str

    @property
    def their_values(self) -> dict[str, Any]:
        return dict(json.loads(self.transformers_config))

    @property
    def title(self) -> str:
        return f"{self.name} ({self.their_values['model_type']})"

    @property
    def is_random(self) -> bool:
        return True  # Some published models use randomness besides dropout, such as router noise.


def _load_settings_class(family: str) -> type[ModelSettings]:
    """Load a model file's `Settings` class without the rest of the file, since torch is slow to import."""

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


DECLARED: dict[str, type[ModelSettings]] = {
    **{family: _load_settings_class(family) for family in FAMILIES},
    OWN: OwnSettings,  # a model in the user's own Python file
    PUBLISHED: PublishedSettings,
}
BY_GRADIENT = {"model.type": tuple(name for name, each in DECLARED.items() if each.learns_by_gradient)}


def _fields_by_name_and_family() -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for family, declared in DECLARED.items():
        for name, field in declared.model_fields.items():
            if name not in ("options", "code", "transformers_config"):  # These fields are not settings.
                found.setdefault(name, {})[family] = field
    return found


DECLARATIONS = _fields_by_name_and_family()
# These names mean different things in different families. A GPT's `layers` are blocks, for example.
AMBIGUOUS = frozenset(
    name
    for name, fields in DECLARATIONS.items()
    if len({(field.annotation, repr(field.default)) for field in fields.values()}) > 1
)


@cache
def _section(declared: type[ModelSettings]) -> type[ModelSettings]:
    """Build a family's [model] section. It accepts every family's settings, so model.type can change."""
    fields: dict[str, Any] = {}
    is_built_in = declared not in (OwnSettings, PublishedSettings)
    for name, by_family in DECLARATIONS.items():
        field = declared.model_fields.get(name) or next(iter(by_family.values()))
        kind: Any = Literal[tuple(FAMILIES)] if name == "type" and is_built_in else field.annotation
        if name in AMBIGUOUS and name not in declared.model_fields:
            kind = reduce(operator.or_, (each.annotation for each in by_family.values()))
            field = setting(None, "Each family has its own meaning for this.")
        fields[name] = (kind | None if field.default is None else kind, field)
    return create_model("Settings", __base__=declared, **fields)


def section_for(values: Mapping[str, Any]) -> type[ModelSettings]:
    """Return the section that validates these values. An unknown type gets the MLP's, which refuses it."""
    name = str(values.get("type"))
    if name == PUBLISHED and "transformers_config" in values:  # Only a pretrained model supplies this.
        return _section(PublishedSettings)
    return _section(DECLARED[name if name in FAMILIES else OWN if OWN_TYPE.fullmatch(name) else "mlp"])


def outdated_by(new_type: object, old_type: object) -> frozenset[str]:
    """Return the keys to reset when model.type is set. model.code is one, so the user's .py is reread."""
    is_another = old_type is not None and new_type != old_type
    names = [*AMBIGUOUS, "transformers_config"] if is_another else []
    return frozenset(f"model.{name}" for name in names) | {"model.code"}


@cache
def described(family: str | None = None) -> dict[str, Setting]:
    """Describe each [model] setting as this family declares it, with the families that use it."""
    settings = {}
    for key, each in describe(_section(DECLARED[family] if family else ModelSettings), "model.").items():
        name = key.removeprefix("model.")
        users = tuple(user for user in DECLARATIONS[name] if name not in DECLARED[user].unused)
        settings[key] = replace(each, only={"model.type": users} | each.only)
    about = " ".join(f"{name}: {declared.about}." for name, declared in DECLARED.items())
    settings["model.type"] = replace(settings["model.type"], help=about, only={}, choices=tuple(FAMILIES))
    return settings
