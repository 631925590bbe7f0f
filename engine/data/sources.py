"""Opens a data source: embedded or generated data, a download, or the user's own files."""

import filecmp
import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from pydantic import BaseModel

import presets
from engine.config import DataSettings
from engine.config.data import BUILT_IN_SOURCES
from engine.data.files import format_3
from engine.data.files.delimiters import with_multiline_cells
from engine.data.files.folders import (
    TABLES,
    files_by_split,
    find_files,
    holds_files,
    is_missing,
    open_folder,
    split_folder,
)
from engine.data.files.formats import WORKBOOK_ENDINGS, from_markdown_table, read_workbook, without_licence
from engine.data.files.json_files import from_json, from_json_strings, read_parquet
from engine.data.files.reading import (
    Document,
    Folder,
    NotTextError,
    as_document,
    clean,
    decode,
    ending,
    read_bytes,
    require_size,
)
from engine.data.generated import GENERATED
from engine.errors import UserError, is_machine_fault
from engine.text import counted, first_few, near_miss

EMBEDDED = {
    "names": presets.FOLDER / "data/names.csv",
    "made-up-facts": presets.FOLDER / "data/made-up-facts.jsonl",
}
DOWNLOAD_TIMEOUT = 15


class Manifest(BaseModel):
    """What a run keeps about its data besides the settings, so that it reads the same data again."""

    files: dict[str, list[str]] = {}  # the relative paths of each split that comes from a folder or pattern
    has_split_files: bool = False  # whether data.source's files are named train, valid and test
    python_docs: str | None = None  # the python-docs text, which differs between Python versions
    base_overlap: dict[str, float] = {}  # each held-out split's share that the pretrained model has seen


class DataChangedError(UserError):
    """A run's data is not what it started with."""


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str


DOWNLOADS = {
    "shakespeare": Download(
        "https://raw.githubusercontent.com/karpathy/char-rnn/"
        "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt",
        "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
    ),
    "makemore-names": Download(
        "https://raw.githubusercontent.com/karpathy/makemore/"
        "988aa59e4d8fefa526d06f3b453ad116258398d4/names.txt",
        "0a30b5557f192f32ab962680889aac5f6fda0f4cecf40a6d0b5694f58ea8cc4d",
    ),
}


class Sources:
    """Opens a run's sources. It collects notes for the user, and fills in the run's manifest."""

    def __init__(
        self, settings: DataSettings, manifest: Manifest | None = None, *, whole: bool = False
    ) -> None:
        """If `whole` is true, a folder is read as one source even if it has files named train and test."""
        self.settings = settings
        self.manifest = manifest.model_copy(deep=True) if manifest else Manifest()
        self.notes: list[str] = []
        named = {"train": settings.source, "val": settings.val_source, "test": settings.test_source}
        self.by_split = {split: source for split, source in named.items() if source}
        if not settings.allow_overlap:
            self._require_distinct()
        self._folders: dict[str, Folder] = {}
        self._chosen: dict[str, list[Path]] = {}  # the files of each split, once they are found
        is_one_source = whole or settings.files == "all" or format_3.applies(settings)
        if holds_files(settings.source) and not is_one_source:
            self._find_splits()

    def documents(self, split: str) -> Iterator[Document]:
        source = self.by_split[split]
        if source == "python-docs":
            self.manifest.python_docs = self.manifest.python_docs or clean(_python_docs())
            return iter([Document(Path(source), [self.manifest.python_docs])])
        if source in GENERATED:
            return iter([GENERATED[source]()])
        if source in BUILT_IN_SOURCES:
            path = EMBEDDED.get(source) or downloaded(source)
            data = read_bytes(path, Folder(path.parent), self.settings.kind)
            return iter([as_document(path, decode(path, data, "utf-8"))])
        path = Path(source)
        if os.path.isfile(source) and not holds_files(source):  # noqa: PTH113 (never raises)
            require_size(path, path.stat().st_size, self.settings.kind)
            return iter([self._read(Folder(path.parent), path)])
        if is_missing(source) and not path.suffix and (hint := near_miss(path.name, BUILT_IN_SOURCES)):
            raise UserError(f"{source} is neither a file nor a built-in source.{hint}")
        return self._documents_in_folder(split)

    def category_folder(self, split: str) -> Path | None:
        """Return the folder whose files or subfolders are named after categories or classes, if any."""
        if not holds_files(self.by_split[split]):
            return None
        folder, files = self._folder(split), self._files(split)
        if self.manifest.has_split_files and self.by_split[split] == self.settings.source:
            return split_folder(folder.root, files)
        is_zipped_file = len(files) == 1 and folder.root.is_file()
        return None if is_zipped_file else folder.root

    def _find_splits(self) -> None:
        """Use files named train, valid and test as those splits, unless a setting names another source."""
        if "train" not in self.manifest.files:
            folder, files = self._folder("train"), self._files("train")
            given = self.by_split.keys() - {"train"}
            named = files_by_split(folder, files)
            found = {split: part for split, part in named.items() if split not in given}
            self._chosen |= found
            self.notes += _notes_on_split_files(folder.root, found, files)
            self.manifest.has_split_files = bool(found)
        for split in ("val", "test"):
            if split not in self.by_split and (split in self._chosen or split in self.manifest.files):
                self.by_split[split] = self.settings.source

    def _folder(self, split: str) -> Folder:
        if (source := self.by_split[split]) not in self._folders:
            self._folders[source] = open_folder(source)
        return self._folders[source]

    def _documents_in_folder(self, split: str) -> Iterator[Document]:
        source, folder, files = self.by_split[split], self._folder(split), self._files(split)
        require_size(source, sum(map(folder.size, files)), self.settings.kind)
        # Skip duplicate text files, which could leak into validation. Duplicate rows share a split anyway.
        skips_copies = self.settings.files == "auto" and self.settings.kind in ("lines", "text")
        read: dict[object, Path] = {}
        repeated, not_text = [], []
        for file in files:
            try:
                document = self._read(folder, file)
            except NotTextError:
                not_text.append(file.name)
                continue
            if read.setdefault(_fingerprint(document) if skips_copies else file, file) == file:
                yield document
            else:
                repeated.append(file.name)
        if not read:
            raise UserError(" ".join([f"{source} holds no text files.", *self.notes]))
        for names, why in ((not_text, "without text"), (repeated, "with the same text as another")):
            if names:
                self.notes.append(f"Skipped {counted(len(names), 'file')} {why}, such as {names[0]}.")
        self.manifest.files[split] = [file.relative_to(folder.root).as_posix() for file in read.values()]

    def _files(self, split: str) -> list[Path]:
        if split in self._chosen:
            return self._chosen[split]
        source, folder = self.by_split[split], self._folder(split)
        if split in self.manifest.files:
            files = [folder.root / name for name in self.manifest.files[split]]
            if missing := next((file for file in files if not folder.has(file)), None):
                raise DataChangedError(f"{missing} was read when this run started, and is gone.")
        else:
            held_out = [Path(other) for name, other in self.by_split.items() if name not in ("train", split)]
            files = find_files(folder, source, self.settings, held_out, self.notes)
        self._chosen[split] = files
        return files

    def _read(self, folder: Folder, path: Path) -> Document:
        settings = self.settings
        if ending(path) in WORKBOOK_ENDINGS:
            return read_workbook(path, read_bytes(path, folder, settings.kind), settings.sheet)
        if ending(path) == ".parquet":
            return read_parquet(path, read_bytes(path, folder, settings.kind), settings.kind)
        document = as_document(path, decode(path, read_bytes(path, folder, settings.kind), settings.encoding))
        if not (settings.verbatim or format_3.applies(settings) or document.ending in TABLES):
            document = without_licence(document, self.notes)
        if settings.delimiter != "auto":
            return document
        if not format_3.applies(settings):
            document = with_multiline_cells(from_json_strings(document))
        if document.delimiter:
            return document
        start = "".join(document.chunks[:1]).lstrip()
        if document.ending == ".json" and (start.startswith(("[", "{")) or not settings.verbatim):
            return from_json(document, settings.sheet)
        if settings.verbatim:
            return document
        if start.startswith("{\\rtf"):
            raise NotTextError(f"{path} is rich text (RTF). Save it as plain text.")
        if settings.kind == "text" and not settings.text_columns:
            return document
        return from_markdown_table(from_json(document, settings.sheet))

    def _require_distinct(self) -> None:
        for (_, first), (split, second) in combinations(self.by_split.items(), 2):
            both_files = os.path.isfile(first) and os.path.isfile(second)  # noqa: PTH113
            if first == second or (both_files and filecmp.cmp(first, second, shallow=False)):
                raise UserError(
                    f"data.{split}_source is the same data as {first}, so its score would mean nothing. "
                    f"Unset it to hold out part of the training data instead."
                )


def _notes_on_split_files(root: Path, by_split: dict[str, list[Path]], files: list[Path]) -> list[str]:
    def named(part: list[Path]) -> str:
        return first_few([file.relative_to(root).as_posix() for file in part], 2)

    if not by_split:
        return []
    purposes = {"train": "training", "val": "validation", "test": "test"}
    uses = (f"{named(by_split[split])} for {purposes[split]}" for split in purposes if split in by_split)
    note = f"The files of {root.name} are its splits: {'; '.join(uses)}."
    others = sorted(set(files).difference(*by_split.values()))
    return [f"{note} Left out {named(others)}." if others else note]


def _fingerprint(document: Document) -> bytes:
    return hashlib.sha256("".join(document.chunks).strip().encode()).digest()


def with_known_columns(source: str, settings: DataSettings) -> DataSettings:
    """Fill in the column settings of the built-in `names` table, so that users need not give them."""
    if source != "names":
        return settings
    columns = {
        "text_columns": settings.text_columns or ["name"],
        "label_column": settings.label_column or "sex",
        "prompt_column": settings.prompt_column or "sex",
        "answer_column": settings.answer_column or "name",
    }
    return settings.model_copy(update=columns | {"delimiter": "comma", "header": True})


def cache_folder() -> Path:
    if chosen := os.environ.get("NPLM_TUI_CACHE"):
        return Path(os.path.expanduser(chosen))
    import pooch

    return Path(pooch.os_cache("nplm-tui"))


def downloaded(name: str) -> Path:
    import pooch

    download, folder = DOWNLOADS[name], cache_folder()
    pooch.get_logger().setLevel("WARNING")  # pooch's log would write over the playground's screen.
    try:
        downloader = pooch.HTTPDownloader(timeout=DOWNLOAD_TIMEOUT)
        file = pooch.retrieve(download.url, download.sha256, f"{name}.txt", folder, downloader=downloader)
        return Path(file)
    except ValueError:
        cause = "what arrived is not the expected file"
    except OSError as error:  # The errors of requests are OSErrors too, but have no filename.
        if is_machine_fault(error):  # A full disk, for example, is not the server's fault.
            error.filename = error.filename or str(folder)
            raise
        cause = f"{error.filename}: {error.strerror}" if error.filename else "the server is out of reach"
    raise UserError(
        f"Could not download {name}: {cause}. Get {download.url} some other way, "
        "and point at your copy with --set data.source=FILE."
    )


def _python_docs() -> str:
    """Return the language reference that `help()` shows, prepared for cutting into splits.

    Topics quote whole sections of each other, which would leak validation text into train, so each section is
    kept once. The sections are shuffled, so that all splits cover the same subjects.
    """
    from pydoc_data.topics import topics

    before_heading = re.compile(r"\n\n+(?=\S.*\n[-=*~]{3,}\n)")
    sections: dict[str, str] = {}
    for _, topic in sorted(topics.items()):
        for section in before_heading.split(topic):
            # Copies differ in their underlines and footnotes, but open with the same words.
            sections.setdefault(" ".join(re.findall(r"\w+", section)[:30]), section.strip("\n"))
    shuffled = sorted(sections, key=lambda key: zlib.crc32(key.encode()))
    return "".join(f"{sections[key]}\n\n" for key in shuffled)
