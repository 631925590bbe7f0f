"""How a setting is declared, and its description for the playground's form, --set and docs/settings.md."""

import ast
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field

from engine.text import near_miss

BOUNDS = ("gt", "ge", "lt", "le")
PATH_KEYS = ("data.source", "data.val_source", "data.test_source", "finetune.base", "model.type")
OPTIONS = "model.options."  # model.options.NAME sets the argument NAME of the user's own model.
# These are other tools' names for our settings. An error message suggests ours.
OTHER_NAMES = {
    "learning_rate": "train.lr",
    "max_iters": "train.steps",
    "context": "model.block_size",
    "width": "model.embedding_dim",
    "n_embd": "model.embedding_dim",
    "n_layer": "model.layers",
    "n_head": "model.heads",
    "path": "data.source",
    "file": "data.source",
}
# A "live" setting can change at any step, a "resume" one on resuming, and a "new" one only in a new run.
When = Literal["live", "resume", "new"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class Usage:
    when: When
    only: dict[str, tuple[Any, ...]]  # The setting applies only while these other settings have these values.
    basic: bool  # The form shows this setting even while its section is folded.


def setting(
    default: object,
    help: str,
    *,
    when: When = "new",
    only: dict[str, tuple[Any, ...]] | None = None,
    basic: bool = False,
    **bounds: Any,
) -> Any:
    """Declare a setting as a pydantic field. `Usage` explains `when`, `only` and `basic`."""
    declared: Any = Field(default, description=help, **bounds)
    declared.metadata.append(Usage(when, only or {}, basic))
    return declared


@dataclass(frozen=True)
class Setting:
    key: str
    help: str
    default: Any
    when: When
    only: dict[str, tuple[Any, ...]]
    types: frozenset[Any]  # These are the types of the value, or of a list's items.
    choices: tuple[Any, ...]
    is_list: bool = False
    bounds: dict[str, float] = field(default_factory=dict)  # The keys are gt, ge, lt and le.
    basic: bool = False

    @property
    def optional(self) -> bool:
        return self.default is None

    def parse(self, text: str) -> Any:
        """Convert typed text to a value. Validation decides later whether the value is allowed."""
        text = text.strip()
        if self.key.startswith(OPTIONS):
            return parse_option(text)
        # "none" unsets a setting, unless it has choices: norm=none means no norm, not the style's default.
        if self.optional and (not text or (text.lower() == "none" and not self.choices)):
            return None
        if self.key in PATH_KEYS:
            return unquoted(text)
        if text.startswith(('"', "'")) or (self.is_list and text.startswith("[")):
            with suppress(tomllib.TOMLDecodeError):
                value = tomllib.loads(f"value = {text}")["value"]
                return [value] if self.is_list and not isinstance(value, list) else value
        if self.is_list:
            return [self._scalar(part.strip()) for part in text.strip("[]").split(",")]
        return self._scalar(text)

    def _scalar(self, text: str) -> Any:
        if bool in self.types:
            return {"true": True, "false": False}.get(text.lower(), text)
        if self.types & {int, float}:
            with suppress(ValueError):
                number = float(text)
                if int in self.types and number.is_integer():
                    return int(number)
                return text if str in self.types else number  # A column may be named "nan" or "1.5".
        return text


def parse_option(text: str) -> Any:
    """Parse an option of the user's model, which has no declared type, by what it looks like."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError, SyntaxError, TypeError):
        value = ast.literal_eval(text)
        return list(value) if isinstance(value, tuple) else value
    return text or None


def unquoted(path: str) -> str:
    """Strip the quotes that a file manager puts around a copied path. Backslashes are not escapes."""
    is_quoted = len(path) > 1 and path[0] == path[-1] and path[0] in "\"'"
    return path[1:-1] if is_quoted else path


def show(value: Any) -> str:
    """Format a value as a person would type it. `Setting.parse` reads it back."""
    if isinstance(value, list):
        return ", ".join(map(show, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def describe(section: type[Section], prefix: str = "") -> dict[str, Setting]:
    settings = {}
    for name, declared in section.model_fields.items():
        leaves = list(_annotation_leaves(declared.annotation))
        usage = next((item for item in declared.metadata if isinstance(item, Usage)), None)
        if usage:
            choices = (False, True) if bool in leaves else tuple(x for x in leaves if isinstance(x, str))
            bounds = {n: getattr(rule, n) for rule in declared.metadata for n in BOUNDS if hasattr(rule, n)}
            settings[prefix + name] = Setting(
                prefix + name,
                declared.description or "",
                declared.default,
                usage.when,
                usage.only,
                frozenset(leaves),
                choices,
                is_list=list in leaves,
                bounds=bounds,
                basic=usage.basic,
            )
        elif not prefix and list not in leaves:  # This field is a whole section, such as [train].
            settings |= describe(leaves[0], f"{name}.")
    return settings


def _annotation_leaves(annotation: Any) -> Iterator[Any]:
    """Yield the plain types and literal values in a type annotation, and `list` if it has a list."""
    origin = get_origin(annotation)
    if origin is None:
        yield annotation
    elif origin is Literal:
        yield from get_args(annotation)
    else:
        if origin is list:
            yield list
        for argument in get_args(annotation):
            yield from _annotation_leaves(argument)


def unknown_key(key: str, settings: Mapping[str, Setting]) -> str:
    by_name = {known.rpartition(".")[2]: known for known in settings} | OTHER_NAMES
    by_name |= {section: f"[{section}]" for known in settings if (section := known.rpartition(".")[0])}
    return f"{key} is not a setting.{near_miss(key.rpartition('.')[2], by_name)}"
