"""The list of model families, and the [model] section that their settings make together."""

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

PUBLISHED = "transformers"  # its model.type
# For each value of model.type, the model's class. It is in engine/models/, in the file of that name.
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
    about = "set by a published base that is no GPT-1, GPT-2 or plain Llama"
    unused = frozenset({"embedding_dim", "hidden_size"})

    # The text of its config.json. It goes wherever the settings do, so building the model needs no hub.
    transformers_config: str

    @property
    def their_values(self) -> dict[str, Any]:
        return dict(json.loads(self.transformers_config))

    @property
    def title(self) -> str:
        return f"{self.name} ({self.their_values['model_type']})"

    @property
    def is_random(self) -> bool:
        return True  # some draw random numbers for more than dropout, such as a router's noise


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


DECLARED: dict[str, type[ModelSettings]] = {
    **{family: _declared(family) for family in FAMILIES},
    OWN: OwnSettings,
    PUBLISHED: PublishedSettings,
}
BY_GRADIENT = {"model.type": tuple(name for name, each in DECLARED.items() if each.learns_by_gradient)}


def _declarations() -> dict[str, dict[str, Any]]:
    """For each setting, the field of each family that has it."""
    found: dict[str, dict[str, Any]] = {}
    for family, declared in DECLARED.items():
        for name, field in declared.model_fields.items():
            if name not in ("options", "code", "transformers_config"):  # these hold settings, but are none
                found.setdefault(name, {})[family] = field
    return found


DECLARATIONS = _declarations()
# The same word for different things: a GPT's layers are blocks, and its norm has other choices than an MLP's.
AMBIGUOUS = frozenset(
    name
    for name, fields in DECLARATIONS.items()
    if len({(field.annotation, repr(field.default)) for field in fields.values()}) > 1
)


@cache
def _section(own: type[ModelSettings]) -> type[ModelSettings]:
    """It holds the other families' settings too, so that changing model.type loses none of them."""
    fields: dict[str, Any] = {}
    is_built_in = own not in (OwnSettings, PublishedSettings)
    for name, by_family in DECLARATIONS.items():
        field = own.model_fields.get(name) or next(iter(by_family.values()))
        kind: Any = Literal[tuple(FAMILIES)] if name == "type" and is_built_in else field.annotation
        if name in AMBIGUOUS and name not in own.model_fields:
            kind = reduce(operator.or_, (each.annotation for each in by_family.values()))
            field = setting(None, "Each family has its own meaning for this.")
        fields[name] = (kind | None if field.default is None else kind, field)
    return create_model("Settings", __base__=own, **fields)


def section_for(values: Mapping[str, Any]) -> type[ModelSettings]:
    """For a type that is unknown, any section will do to refuse it."""
    name = str(values.get("type"))
    if name == PUBLISHED and "transformers_config" in values:  # only a base can supply that
        return _section(PublishedSettings)
    return _section(DECLARED[name if name in FAMILIES else OWN if OWN_TYPE.fullmatch(name) else "mlp"])


def outdated_by(new_type: object, old_type: object) -> frozenset[str]:
    """The keys whose earlier values no longer hold, once model.type is set. Naming a file reads it anew."""
    is_another = old_type is not None and new_type != old_type
    names = [*AMBIGUOUS, "transformers_config"] if is_another else []
    return frozenset(f"model.{name}" for name in names) | {"model.code"}


@cache
def described(family: str | None = None) -> dict[str, Setting]:
    """Each setting of [model] as that family declares it, and which families use it."""
    settings = {}
    for key, each in describe(_section(DECLARED[family] if family else ModelSettings), "model.").items():
        name = key.removeprefix("model.")
        users = tuple(user for user in DECLARATIONS[name] if name not in DECLARED[user].unused)
        settings[key] = replace(each, only={"model.type": users} | each.only)
    about = " ".join(f"{name}: {declared.about}." for name, declared in DECLARED.items())
    return settings | {
        "model.type": replace(settings["model.type"], help=about, only={}, choices=tuple(FAMILIES))
    }
