"""Running a user's file, and reporting its errors with the user's own file name and line numbers."""

import io
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from types import ModuleType
from typing import Any, TypeGuard

import torch
from torch import nn

from engine.config.own import OwnSettings
from engine.errors import UserError, WrongAnswerError, explain, is_machine_fault
from engine.text import listed, shortened
from engine.user_code.consent import require_trust
from engine.user_code.exercises import check_exercise

MOST_FRAMES, MOST_PRINTED = 3, 300  # An error quotes this many stack frames, and printed characters.


def load_class(settings: OwnSettings) -> type[nn.Module]:
    if settings.exercise and settings.checks:
        require_trust(settings)
        _require_solved(settings)
    module = _module(settings)
    found = getattr(module, settings.class_name, None)
    if not _is_model(found):
        models = {name: each for name, each in vars(module).items() if _is_model(each)}
        message = f"{settings.file_name} has no nn.Module called {settings.class_name}."
        if own := [name for name, each in models.items() if each.__module__ == module.__name__]:
            message += f" It has {listed(own)}. Name one, as in model.type={settings.file_name}:{own[-1]}"
        raise UserError(message)
    return found


@lru_cache(maxsize=8)
def _require_solved(settings: OwnSettings) -> None:
    def call(function: Callable[[], Any], about: str) -> Any:
        with user_errors(settings, about):
            try:
                return function()
            except NotImplementedError:
                raise WrongAnswerError(f"{settings.file_name} still has a blank to fill in.") from None

    assert settings.exercise
    printed = io.StringIO()  # The error quotes this, since the playground shows no stdout.
    try:
        module = _module(settings)
        vars(module)["print"] = partial(print, file=printed)
        check_exercise(settings.exercise, module, call)
    except UserError as error:  # An answer that raises an error counts as wrong.
        if is_machine_fault(error):
            raise
        output = shortened(" ".join(printed.getvalue().split()), MOST_PRINTED)
        raise WrongAnswerError(f"{error}\nIt printed: {output}" if output else str(error)) from None


def _is_model(value: object) -> TypeGuard[type[nn.Module]]:
    return isinstance(value, type) and issubclass(value, nn.Module)


def _module(settings: OwnSettings) -> ModuleType:
    """Run the user's file and return it as a module. This is the only place where such a file is run.

    It is run afresh for each model. Otherwise, state in the file, such as a random generator or a mutable
    default argument, would make the second model differ from the first.
    """
    require_trust(settings)
    label, module = traceback_name(settings), ModuleType(f"own_model_{settings.digest[:16]}")
    # This makes tracebacks quote the run's copy of the code, even if the file has changed.
    linecache.cache[label] = (len(settings.code), None, settings.code.splitlines(keepends=True), label)
    vars(module).update(__file__=str(settings.file), print=_print_to_stderr)
    sys.modules[module.__name__] = module  # A dataclass in the user's file looks its module up there.
    with user_errors(settings), torch.random.fork_rng(devices=[]):  # The file must not reseed the run.
        exec(compile(settings.code, label, "exec", dont_inherit=True), vars(module))
    return module


def traceback_name(settings: OwnSettings) -> str:
    return f"own model {settings.version}"


def _print_to_stderr(*values: Any, **options: Any) -> None:
    """Replace the user's `print`, since standard output is reserved for the command's result."""
    options.setdefault("file", sys.stderr)
    print(*values, **options)


@contextmanager
def user_errors(settings: OwnSettings, doing: str = "") -> Iterator[None]:
    """Turn an exception in the user's code into a short message. `doing` describes the call that failed."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if is_machine_fault(error) or (not isinstance(error, OSError) and explain(error)):
            raise
        name = traceback_name(settings)
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == name]
        lines = [f"{settings.file_name}, line {each.lineno}: {each.line}" for each in frames[-MOST_FRAMES:]]
        problem = shortened(f"{type(error).__name__}: {error}".strip(), 400)
        if isinstance(error, SyntaxError) and error.filename == name:
            lines = [f"{settings.file_name}, line {error.lineno}: {(error.text or '').strip()}"]
            problem = f"{type(error).__name__}: {error.msg}"
        if isinstance(error, ImportError):
            doing = "Only this one file is kept with a run, so it can import nothing but installed packages."
        if "same device" in str(error):
            doing = "A plain tensor in self stays on the CPU. Give it to self.register_buffer, and it moves."
        raise UserError("\n".join([*(lines or [f"{settings.title}:"]), problem, doing]).strip()) from error
