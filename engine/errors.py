"""The errors that users can fix, and how to tell them from bugs and from faults of the machine."""

import errno
import re

# torch, Triton and macOS print these messages when no compiler is installed.
NO_COMPILER = re.compile(
    r"No working C\+\+ compiler|Compiler: .* is not found|Failed to find C compiler"
    r"|invalid active developer path|No developer tools were found"
)
# gcc, clang and MSVC print this message when a header file is missing.
NO_HEADER = re.compile(
    r"fatal error(?: C1083)?: (?:Cannot open include file: )?'?([\w./]+)'?:? (?:No such|file not)"
)
# torch reports a failed allocation as a RuntimeError, worded differently on each device.
NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|std::bad_alloc")
# The disk is full, over a limit or failing, or the system has run out of memory, open files or processes.
MACHINE_ERRNOS = frozenset(
    {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.ESTALE}
    | {errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN}
)


class UserError(Exception):
    """An error whose message names the cause, and is shown without a traceback."""


class MachineError(UserError):
    """A fault of the machine that did not arrive as an OSError, such as a killed worker process."""


class MemoryInUseError(MachineError):
    """The work would fit in this machine's memory, but too little of that is free now."""


class WrongAnswerError(UserError):
    """A learner's solution to an exercise is wrong."""


def require_utf8_name(path: object) -> None:
    """Refuse a file name that is not UTF-8, because TOML and safetensors cannot store it."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise UserError(f"The name {path} is not UTF-8. Rename it, or use a UTF-8 locale.") from None


def explain(error: BaseException) -> str | None:
    """Return a message for the user, or None if the error is a bug in this program."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    if is_out_of_memory(error):
        return "Out of memory. Lower train.batch_size, raise train.accumulate, or use a smaller model."
    if lacking := _missing_build_tool(str(error)):
        return f"train.compile needs {lacking}. Use --set train.compile=false."
    return None


def explain_or_raise(error: Exception) -> str:
    """Return the message to record as the result of one part of the work, such as a run in a sweep.

    A bug or a fault of the machine is raised again, because it says nothing about that part.
    """
    if is_machine_fault(error) or (message := explain(error)) is None:
        raise error
    return message


def is_machine_fault(error: BaseException) -> bool:
    """Return whether the same work could succeed later, with no change to its settings or its data.

    Such a fault is never recorded as a result, and is never a reason to delete a run.
    """
    if isinstance(error, MachineError) or is_out_of_memory(error):
        return True
    if isinstance(error, OSError) and error.errno in MACHINE_ERRNOS:
        return True
    # Rewording an error, as in "x.txt cannot be read", does not change whose fault it was.
    original = error.__cause__ or error.__context__
    return original is not None and is_machine_fault(original)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | MemoryInUseError):
        return True
    return not isinstance(error, UserError) and bool(NO_MEMORY.search(str(error)))


def _missing_build_tool(complaint: str) -> str | None:
    if NO_COMPILER.search(complaint):
        return "a C++ compiler, and none was found"
    if header := NO_HEADER.search(complaint):
        return f"the header {header[1]}, which the C++ compiler could not find"
    if "Cannot find a working triton installation" in complaint:
        return "the Triton compiler on a GPU, and it is not installed"
    return None
