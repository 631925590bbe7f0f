"""Sorting what a class has sent in. Every file is either a hand-in, or named as left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engine.errors import UserError
from engine.runs.folder import RunFolder
from tui_app.report.files import signature
from tui_app.report.hand_in import KIND, HandIn, read_hand_in

# Besides hidden files, these are what an operating system adds to a folder or an archive.
SYSTEM_FILES = ("__MACOSX", "Thumbs.db", "desktop.ini")


@dataclass
class Submissions:
    hand_ins: list[tuple[str, HandIn]] = field(default_factory=list)  # each with the name of its file
    left_out: list[str] = field(default_factory=list)
    is_class: bool = False  # whether any file is a hand-in, even a damaged one


def find_submissions(paths: Sequence[Path], report_file: Path) -> Submissions:
    """A hand-in is known by its contents, whatever its name and however deep it lies."""
    found, seen = Submissions(), {report_file.resolve()}

    def visit(path: Path, root: Path) -> None:
        relative = path.relative_to(root)
        name = (
            relative.as_posix() if len(relative.parts) > 1 else f"{path.parent.name}/{path.name}".lstrip("/")
        )
        try:
            if path.name in SYSTEM_FILES or path.resolve() in seen:  # a link may lead back
                return
            seen.add(path.resolve())
            if path.is_dir() and not RunFolder(path).exists() and (path == root or not _is_hidden(path)):
                for inside in sorted(path.iterdir()):
                    visit(inside, root)
            elif signature(path) == KIND:
                found.is_class = True
                found.hand_ins.append((name, read_hand_in(path)))
            elif path.is_dir() or not _is_hidden(path):
                found.left_out.append(f"Left out: {name} {_why_left_out(path)}.")
        except UserError:
            found.left_out.append(f"Left out: {name} is cut short or damaged.")
        except (OSError, RuntimeError) as error:  # the second is for a link that leads to itself
            found.left_out.append(
                f"Left out: {name} cannot be read ({getattr(error, 'strerror', 'a loop')})."
            )

    for path in paths:
        visit(path, path)
    return found


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".")


def _why_left_out(path: Path) -> str:
    if path.is_dir():
        return "is a hidden folder" if _is_hidden(path) else "is a run's folder"
    return "is not a hand-in" if path.stat().st_size else "is empty"
