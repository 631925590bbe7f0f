"""Failures that the user can put right."""

import re

# How torch, Triton and Apple's stand-in for clang say that there is nothing to compile with.
NO_COMPILER = re.compile(
    r"No working C\+\+ compiler|Compiler: .* is not found|Failed to find C compiler"
    r"|invalid active developer path|No developer tools were found"
)
# How gcc, clang and MSVC say that a part of their own installation is missing.
NO_HEADER = re.compile(
    r"fatal error(?: C1083)?: (?:Cannot open include file: )?'?([\w./]+)'?:? (?:No such|file not)"
)


class UserError(Exception):
    """Its message names the cause, and is shown without a traceback."""


class MissingFileError(UserError):
    """A model has no such file, which is not the same as failing to fetch it."""


class WrongAnswerError(UserError):
    """To an exercise."""


def require_utf8_name(path: object) -> None:
    """TOML and safetensors cannot spell any other."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise UserError(f"The name {path} is not UTF-8. Rename it, or use a UTF-8 locale.") from None


def explain(error: BaseException) -> str | None:
    """A message for a failure that is no bug of ours; None for any other."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    # torch reports a failed allocation as a RuntimeError, worded differently on each device.
    wordings = ("out of memory", "can't allocate memory", "not enough memory", "std::bad_alloc")
    if isinstance(error, MemoryError) or any(wording in str(error) for wording in wordings):
        return "Out of memory. Lower train.batch_size, raise train.accumulate, or use a smaller model."
    if lacking := _compiler_lacks(str(error)):
        return f"train.compile needs {lacking}. Use --set train.compile=false."
    return None


def explain_or_raise(error: Exception) -> str:
    """For where one failure should cost only its own part of the work. A bug still ends it all."""
    if (message := explain(error)) is None:
        raise error
    return message


def _compiler_lacks(complaint: str) -> str | None:
    if NO_COMPILER.search(complaint):
        return "a C++ compiler, and none was found"
    if header := NO_HEADER.search(complaint):
        return f"the header {header[1]}, which the C++ compiler could not find"
    if "Cannot find a working triton installation" in complaint:
        return "the Triton compiler on a GPU, and it is not installed"
    return None
