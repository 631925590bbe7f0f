"""A file's name says what format it is in, so nothing is written under the name of another format."""

from collections.abc import Sequence
from pathlib import Path

from engine.errors import UserError

# Any other dot in a folder's name is harmless, as in model-v0.2.
FILE_SUFFIXES = {".gguf", ".onnx", ".safetensors", ".pt", ".pth", ".bin", ".zip", ".tar", ".gz", ".tgz"}
FILE_SUFFIXES |= {".html", ".csv", ".json", ".txt"}


def require_suffix(path: Path, what: str, suffixes: Sequence[str]) -> None:
    """A name without any suffix promises no format, and passes."""
    if path.suffix and path.suffix.lower() not in suffixes:
        *others, last = suffixes
        raise UserError(
            f"{what} cannot be written as {path.suffix}. "
            f"Give a name that ends in {', '.join(others)} or {last}."
        )


def require_folder_name(path: Path) -> None:
    if path.suffix.lower() in FILE_SUFFIXES and not path.is_dir():
        raise UserError(
            f"An export is a folder, and {path.name} is the name of a file. "
            f"Give a name without {path.suffix}, and choose the format with --format."
        )
