"""Chooses which files to read from a folder, a zip archive or a pattern, and which split each is for."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from engine.config import DataSettings
from engine.config.data import BUILT_IN_SOURCES
from engine.data.files import format_3
from engine.data.files.delimiters import TABLE_SUFFIXES
from engine.data.files.formats import WORKBOOK_ENDINGS
from engine.data.files.reading import PACKED, Archive, Folder, ending, is_archive, looks_binary
from engine.errors import UserError
from engine.text import counted, near_miss

PROSE = {".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".org", ".adoc", ".tex", ".qmd", ".rmd", ""}
TABLES = set(TABLE_SUFFIXES)
# These files are text too, but they are styles, settings or logs, and not writing to learn from.
ASSETS = {
    *(".svg", ".eps", ".ps", ".drawio", ".excalidraw", ".canvas", ".css", ".scss", ".map", ".ipynb", ".bib"),
    *(".xml", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".lock", ".log", ".out", ".bak", ".tmp"),
}
ABOUT_THE_FOLDER = ("readme", "license", "licence", "copying")
RUN_SIGNATURE = b"# A record of this run."  # This starts a run's config.toml. Our own output is not data.
REPORT_SIGNATURE = b'<meta name="generator" content="nplm-tui report">'
SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# This finds ptb.train.txt, train-00001.parquet and train/good/1.txt, but not "The night train.md".
SPLIT_WORD = re.compile(rf"(?<![^/._-])({'|'.join(SPLIT_OF_WORD)})(?![^/._\d-])", re.IGNORECASE)


def is_pattern(source: str) -> bool:
    """Whether the source is a glob pattern. Any path into a zip archive counts as one."""
    is_inside = any(map(is_archive, Path(source).parents))
    return is_inside or (bool(re.search(r"[*?[]", source)) and not os.path.lexists(source))


def is_missing(source: str | None) -> bool:
    return source is not None and source not in BUILT_IN_SOURCES and not os.path.lexists(root_of(source))


def root_of(source: str) -> Path:
    """Return the folder or archive that a pattern starts from. Any other source is its own root."""
    path = Path(source)
    if not is_pattern(source):
        return path
    return next((parent for parent in path.parents if parent.is_dir() or is_archive(parent)), path)


def holds_files(source: str) -> bool:
    """Whether the source is a folder, an archive or a pattern."""
    root = root_of(source)
    return source not in BUILT_IN_SOURCES and (os.path.isdir(root) or is_archive(root))  # noqa: PTH112


def open_folder(source: str) -> Folder:
    if is_archive(root := root_of(source)):
        return Archive(root)
    if not root.exists():
        neighbours = [file.name for file in root.parent.glob("*")]
        raise UserError(f"{root} does not exist.{near_miss(root.name, neighbours)}")
    if not root.is_dir():
        raise UserError(f"{root} is a pipe or a device. Save it as a file, so that a run can read it again.")
    return Folder(root)


def find_files(
    folder: Folder, source: str, settings: DataSettings, held_out: Collection[Path], notes: list[str]
) -> list[Path]:
    """Return the files to read, sorted by name. `held_out` lists other splits' files and folders to skip."""
    root, found = folder.root, _matching(source, folder)
    if settings.files == "all" or format_3.applies(settings):  # Release 0.2.0 skipped Parquet files.
        found = [file for file in found if ending(file) != ".parquet"]
    if settings.files == "all":
        return [file for file in found if file.suffix.lower() not in (*PACKED, *WORKBOOK_ENDINGS)]
    parents = {parent for file in found for parent in file.parents} - set(root.parents)
    skipped = set(filter(_is_run_or_exported_model, parents))
    skipped |= {path for path in held_out if path not in (root, *root.parents)}
    own = [
        file for file in found if skipped.isdisjoint((file, *file.parents)) and not _is_report(folder, file)
    ]
    chosen = own if is_pattern(source) else _files_of_main_type(folder, own, settings)
    if left_out := set(own) - set(chosen):
        notes.append(
            f"Read {_by_ending(chosen)} of {root.name}, and left out {_by_ending(left_out)}. "
            f"To choose, give data.source a pattern such as {_pattern(root, chosen or own)}"
        )
    return chosen


def _matching(source: str, folder: Folder) -> list[Path]:
    root = folder.root
    pattern = Path(source).relative_to(root).as_posix() if is_pattern(source) else "**"
    try:
        matches = folder.matching(f"{pattern}/*" if pattern.endswith("**") else pattern)
    except ValueError:
        raise UserError(f"{source} is not a valid pattern. Put ** between slashes: notes/**/*.md") from None
    visible = (file for file in matches if not any(part[0] == "." for part in file.relative_to(root).parts))
    return sorted(visible, key=lambda file: file.parts)


def _is_run_or_exported_model(folder: Path) -> bool:
    config = folder / "config.toml"
    is_signed = config.is_file() and _first_bytes(Folder(folder), config).startswith(RUN_SIGNATURE)
    has_losses = config.is_file() and (folder / "steps.f32").exists()
    is_export = (folder / "settings.toml").is_file() and any(folder.glob("model.*"))
    return is_signed or has_losses or is_export


def _is_report(folder: Folder, file: Path) -> bool:
    return file.suffix.lower() in (".html", ".htm") and REPORT_SIGNATURE in _first_bytes(folder, file)[:200]


def _first_bytes(folder: Folder, file: Path) -> bytes:
    with folder.open(file) as opened:
        return opened.read(4096)


def _files_of_main_type(folder: Folder, files: list[Path], settings: DataSettings) -> list[Path]:
    """Choose the tables if columns are named, or else the prose, or else other text such as source code."""
    if settings.kind != "text":
        files = [file for file in files if file.stem.lower() not in ABOUT_THE_FOLDER] or files
    prose, tables = ([file for file in files if ending(file) in endings] for endings in (PROSE, TABLES))
    if tables and (settings.names_columns or settings.kind == "labelled"):
        return tables
    if settings.kind in ("lines", "pairs"):  # Plain lists are saved as .csv too.
        prose = [file for file in files if ending(file) in {*PROSE, ".csv"}]
    unknown = (file for file in files if ending(file) not in PROSE | TABLES | ASSETS)
    rest = [file for file in unknown if not looks_binary(_first_bytes(folder, file))]
    if prose and len(rest) > len(prose) and sum(map(folder.size, rest)) > sum(map(folder.size, prose)):
        raise UserError(
            f"{folder.root} holds {_by_ending(prose)} of prose, and more besides: {_by_ending(rest)}. "
            f"Say which to read with a pattern as data.source, such as {_pattern(folder.root, rest)}, "
            'or set data.files = "all".'
        )
    return prose or rest or tables


def _pattern(root: Path, files: list[Path]) -> str:
    """Return a pattern for the most common ending among the files, relative to the working folder."""
    suffix = Counter(file.suffix for file in files).most_common(1)[0][0]
    shown = root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root
    return (shown / "**" / f"*{suffix}").as_posix()


def _by_ending(files: Iterable[Path]) -> str:
    """Describe the files in the form "3 files (2 .md, 1 .txt)"."""
    counts = Counter(sorted(ending(file) or "with no ending" for file in files))
    listed = [f"{count:,} {name}" for name, count in counts.most_common(6)]
    if len(counts) > 6:
        listed.append("…")
    return counted(counts.total(), "file") + (f" ({', '.join(listed)})" if counts else "")


def files_by_split(folder: Folder, files: list[Path]) -> dict[str, list[Path]]:
    """Group files by the split in their names. Return nothing if words such as "train" are a coincidence."""
    by_split: dict[str, list[Path]] = {}
    prefixes: dict[str, set[str]] = {"train": set(), "val": set(), "test": set()}
    for file in files:
        name = file.relative_to(folder.root).as_posix()
        if ending(file) in PROSE | TABLES and (found := SPLIT_WORD.search(name)):
            split = SPLIT_OF_WORD[found[1].lower()]
            by_split.setdefault(split, []).append(file)
            prefixes[split].add(name[: found.start()])
    # The names of real splits share a prefix, which night-train.txt and acid-test.txt do not.
    if prefixes["train"].isdisjoint(prefixes["val"] | prefixes["test"]):
        return {}
    named = [file for part in by_split.values() for file in part]
    # Among many notes, train.md and test.md are just two more, so splits must be a third of the bytes.
    is_large_share = 3 * sum(map(folder.size, named)) > sum(map(folder.size, files))
    return by_split if is_large_share or all(ending(file) in TABLES for file in named) else {}


def split_folder(root: Path, files: list[Path]) -> Path | None:
    """Return the folder, such as train/, that holds all of a split's files, if there is one."""
    parents = reversed(files[0].relative_to(root).parents)
    named = next((root / parent for parent in parents if SPLIT_WORD.search(parent.name)), None)
    return named if named and all(file.is_relative_to(named) for file in files) else None
