"""Which files a folder or a pattern stands for."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from engine.config import DataSettings
from engine.config.data import BUILT_IN_SOURCES
from engine.data.files.delimiters import TABLE_SUFFIXES
from engine.data.files.formats import WORKBOOK_ENDINGS
from engine.data.files.reading import PACKED, ending
from engine.errors import UserError
from engine.text import counted, near_miss

PROSE = {".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".org", ".adoc", ".tex", ".qmd", ".rmd", ""}
TABLES = set(TABLE_SUFFIXES)
# Text to a computer, but found beside what people wrote rather than part of it.
ASSETS = {
    *(".svg", ".eps", ".ps", ".drawio", ".excalidraw", ".canvas", ".css", ".scss", ".map", ".ipynb", ".bib"),
    *(".xml", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".lock", ".log", ".out", ".bak", ".tmp"),
}
ABOUT_THE_FOLDER = ("readme", "license", "licence", "copying")
RUN_SIGNATURE = b"# A record of this run."
REPORT_SIGNATURE = b'<meta name="generator" content="nplm-tui report">'


def is_pattern(source: str) -> bool:
    return bool(re.search(r"[*?[]", source)) and not os.path.lexists(source)


def is_missing(source: str | None) -> bool:
    return source is not None and source not in BUILT_IN_SOURCES and not os.path.lexists(root_of(source))


def root_of(source: str) -> Path:
    """The folder that a pattern starts from; any other source is its own root."""
    path = Path(source)
    return next((parent for parent in path.parents if parent.is_dir()), path) if is_pattern(source) else path


def find_files(
    source: str, settings: DataSettings, held_out: Collection[Path], notes: list[str]
) -> list[Path]:
    """In the order of their names. `held_out` are the files and folders of other splits."""
    root = root_of(source)
    if not root.exists():
        neighbours = [file.name for file in root.parent.glob("*")]
        raise UserError(f"{root} does not exist.{near_miss(root.name, neighbours)}")
    if not root.is_dir():
        raise UserError(f"{root} is a pipe or a device. Save it as a file, so that a run can read it again.")
    found = _matching(source, root)
    if settings.files == "all":
        return [file for file in found if file.suffix.lower() not in (*PACKED, *WORKBOOK_ENDINGS)]
    folders = {folder for file in found for folder in file.parents} - set(root.parents)
    others = set(filter(_is_run_or_export, folders))
    others |= {path for path in held_out if path not in (root, *root.parents)}
    own = [file for file in found if others.isdisjoint((file, *file.parents)) and not _is_report(file)]
    chosen = own if is_pattern(source) else _main_kind(root, own, settings)
    if left_out := set(own) - set(chosen):
        notes.append(
            f"Read {_by_ending(chosen)} of {root.name}, and left out {_by_ending(left_out)}. "
            f"To choose, give data.source a pattern such as {root.name}/**/*{_commonest(chosen or own)}"
        )
    return chosen


def _matching(source: str, root: Path) -> list[Path]:
    pattern = Path(source).relative_to(root).as_posix() if is_pattern(source) else "**"
    try:
        matches = list(root.glob(f"{pattern}/*" if pattern.endswith("**") else pattern))
    except ValueError:
        raise UserError(f"{source} is no pattern: ** stands between slashes, as in notes/**/*.md") from None
    visible = (file for file in matches if not any(part[0] == "." for part in file.relative_to(root).parts))
    return sorted((file for file in visible if file.is_file()), key=lambda file: file.parts)


def _is_run_or_export(folder: Path) -> bool:
    config = folder / "config.toml"
    if config.is_file() and (_start(config).startswith(RUN_SIGNATURE) or (folder / "steps.f32").exists()):
        return True
    return (folder / "settings.toml").is_file() and any(folder.glob("model.*"))


def _is_report(file: Path) -> bool:
    return file.suffix.lower() in (".html", ".htm") and REPORT_SIGNATURE in _start(file)[:200]


def _start(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(4096)


def _main_kind(root: Path, files: list[Path], settings: DataSettings) -> list[Path]:
    """Tables if columns are asked for, else prose, else whatever text there is, such as source code."""
    if settings.kind != "text":
        files = [file for file in files if file.stem.lower() not in ABOUT_THE_FOLDER] or files
    prose, tables = ([file for file in files if ending(file) in endings] for endings in (PROSE, TABLES))
    if tables and (settings.names_columns or settings.kind == "labelled"):
        return tables
    if settings.kind in ("lines", "pairs"):  # plain lists are saved as .csv too
        prose = [file for file in files if ending(file) in {*PROSE, ".csv"}]
    rest = [file for file in files if ending(file) not in PROSE | TABLES | ASSETS and _may_be_text(file)]
    if prose and len(rest) > len(prose) and _size(rest) > _size(prose):
        raise UserError(
            f"{root} holds {_by_ending(prose)} of prose, and more besides: {_by_ending(rest)}. Say which "
            f"to read with a pattern as data.source, such as {root.name}/**/*{_commonest(rest)}, "
            'or set data.files = "all".'
        )
    return prose or rest or tables


def _may_be_text(file: Path) -> bool:
    start = _start(file)
    return b"\0" not in start and not start.startswith(b"%PDF")


def _size(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _commonest(files: list[Path]) -> str:
    return Counter(file.suffix for file in files).most_common(1)[0][0]


def _by_ending(files: Iterable[Path]) -> str:
    """3 files (2 .md, 1 .txt)"""
    counts = Counter(sorted(ending(file) or "with no ending" for file in files))
    listed = [f"{count:,} {name}" for name, count in counts.most_common(6)] + ["…"] * (len(counts) > 6)
    return counted(counts.total(), "file") + (f" ({', '.join(listed)})" if counts else "")
