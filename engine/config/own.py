"""The settings of a user's own model, FILE.py:Class. Its file is read and parsed here, but never run."""

import ast
import copy
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from pydantic import model_validator

from engine.config.exercises import Exercise, read_attempt
from engine.config.fields import OPTIONS, Setting, setting
from engine.config.model import ModelSettings, is_plain
from engine.errors import UserError
from engine.text import listed, near_miss, shell_quoted

OWN = "FILE.py:Class"  # Messages show this in place of a family's name.
OWN_TYPE = re.compile(r"(?P<file>.+\.py)(?::(?P<name>\w+))?", re.DOTALL | re.IGNORECASE)
GIVEN_ARGUMENTS = ("vocab_size", "block_size")  # The engine supplies these. All others are options.
MOST_BYTES = 1_000_000


class OwnSettings(ModelSettings):
    name = "Your own model"
    about = "a torch module of your own"
    unused = frozenset({"embedding_dim", "hidden_size", "dropout"})

    # This is the file's text when the settings were made. Storing it keeps later edits from changing a run.
    code: str
    checks: bool = setting(True, "Before training, check the model for common bugs, such as looking ahead.")
    exercise: Exercise | None = setting(
        None, "Also check the file as an answer to this exercise of the course."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_the_files_text(cls, values: Any) -> Any:
        if values.get("code") is not None:
            return values
        return values | {"code": read_code(Path(split_type(values["type"])[0]))}

    @model_validator(mode="after")
    def _options_match_the_class(self) -> Self:
        known = self.signature.options
        for name, value in self.options.items():
            if name in GIVEN_ARGUMENTS:
                raise ValueError(f"{name} is not an option: model.block_size and the data decide it.")
            if name not in known and self.signature.is_complete:
                hint = near_miss(name, list(known)) or f" It has {listed(known) if known else 'none'}."
                raise ValueError(f"{self.title} has no option {name}.{hint}")
            default = known[name].default if name in known else None
            if isinstance(default, int | float) and isinstance(value, str):
                kind = "true or false" if isinstance(default, bool) else "a number"
                raise ValueError(f"{OPTIONS}{name} = {value!r}: should be {kind}, as its default is.")
        return self

    @property
    def family(self) -> str:
        return OWN

    @property
    def file(self) -> Path:
        return Path(split_type(self.type)[0])

    @property
    def file_name(self) -> str:
        return PureWindowsPath(self.file).name  # This parses both Windows and POSIX paths.

    @property
    def class_name(self) -> str:
        return split_type(self.type)[1]

    @property
    def title(self) -> str:
        return f"{self.file_name}:{self.class_name}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.code.encode()).hexdigest()

    @property
    def version(self) -> str:
        """A short hash of the code, which tells apart runs of different versions of one file."""
        return self.digest[:7]

    @property
    def is_random(self) -> bool:
        return True  # The user's code may use random numbers anywhere.

    @property
    def signature(self) -> "Signature":
        return _signature(self.code, self.class_name)

    def option_settings(self) -> dict[str, Setting]:
        known = self.signature.options
        unlisted = {name: Option(None, "") for name in sorted(self.options) if name not in known}
        settings = {}
        for name, option in (known | unlisted).items():
            choices = (False, True) if isinstance(option.default, bool) else ()
            about = option.comment or f"An argument of {self.class_name}."
            settings[OPTIONS + name] = Setting(
                OPTIONS + name, about, None, "new", {}, frozenset(), choices, basic=True
            )
        return settings

    def arguments(self) -> dict[str, Any]:
        """Return the options as arguments for __init__. A lone value given for a list becomes a list."""
        lists = {name for name, option in self.signature.options.items() if isinstance(option.default, list)}
        options = copy.deepcopy(self.options)
        for name in lists & options.keys():
            if not isinstance(options[name], list):
                options[name] = [options[name]]
        return options

    def implied(self) -> dict[str, Any]:
        return {f"options.{name}": option.default for name, option in self.signature.options.items()}

    def exported(self) -> dict[str, Any]:
        options = self.signature.options
        defaults = {name: option.default for name, option in options.items() if is_plain(option.default)}
        return {"type": self.type, "block_size": self.block_size, "options": defaults | self.arguments()}

    def resolved(self) -> Self:
        return self  # The user's class has its own defaults.

    def as_the_file_is_now(self) -> dict[str, Any]:
        """Return the values that update these settings to the file's current text and options."""
        code = read_attempt(self.file) if self.exercise else read_code(self.file)
        now = _signature(code, self.class_name)
        gone = [name for name in self.options if now.is_complete and name not in now.options]
        return {"model.code": code} | {OPTIONS + name: None for name in gone}


def split_type(model_type: str) -> tuple[str, str]:
    """Split FILE.py:Class into the file and the class. The class is Net by default."""
    match = OWN_TYPE.fullmatch(model_type)
    assert match
    return match["file"], match["name"] or "Net"


def read_code(file: Path) -> str:
    """Read a model's file as Python would. Syntax errors are reported here, before torch's slow import."""
    if not file.is_file():
        short = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
        raise UserError(f"There is no file {file}. To start one: nplm-tui new-model {shell_quoted(short)}")
    if file.stat().st_size > MOST_BYTES:
        raise UserError(f"{file} has over {MOST_BYTES:,} bytes, and every checkpoint would hold a copy.")
    try:
        code = decode_source(file.read_bytes())
    except (SyntaxError, UnicodeDecodeError):
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        compile(code, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        number, line = getattr(error, "lineno", None) or 1, getattr(error, "text", None) or ""
        problem = f"{type(error).__name__}: {error.args[0]}"
        raise UserError(f"{file.name}, line {number}: {line.strip()}\n{problem}") from None
    return code


@dataclass(frozen=True)
class Option:
    default: Any  # This is also None if the default is not a literal.
    comment: str  # This is the comment on the argument's line, which becomes its help text.


@dataclass(frozen=True)
class Signature:
    options: dict[str, Option]  # These are the arguments of the class's __init__ that a user can set.
    is_complete: bool  # If false, the class may take further options, such as **kwargs.


@lru_cache(maxsize=32)
def _signature(code: str, class_name: str) -> Signature:
    """Parse the arguments of the class's __init__, each with the comment that ends its line."""
    init = _find_init(code, class_name)
    if init is None:
        return Signature({}, is_complete=False)
    arguments, lines = init.args, code.split("\n")
    required = [None] * (len(arguments.args) - len(arguments.defaults))
    names = arguments.args + arguments.kwonlyargs
    defaults = [*required, *arguments.defaults, *arguments.kw_defaults]
    options = {}
    for argument, default in list(zip(names, defaults, strict=False))[1:]:
        alone = sum(other.lineno == argument.lineno for other in names) == 1
        comment = lines[argument.lineno - 1].partition(" # ")[2].strip() if alone else ""
        if argument.arg not in GIVEN_ARGUMENTS:
            options[argument.arg] = Option(_plain_value(default), comment)
    return Signature(options, is_complete=arguments.kwarg is None)


def _find_init(code: str, class_name: str) -> ast.FunctionDef | None:
    with suppress(SyntaxError, ValueError):  # A stored run's code may need a newer Python.
        classes = {node.name: node for node in ast.parse(code).body if isinstance(node, ast.ClassDef)}
        while found := classes.pop(class_name, None):
            for method in found.body:
                if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                    return method
            class_name = ast.unparse(found.bases[0]) if found.bases else ""
    return None


def _plain_value(default: ast.expr | None) -> Any:
    with suppress(ValueError, TypeError):
        value = ast.literal_eval(default) if default else None
        return list(value) if isinstance(value, tuple) else value
    return None
