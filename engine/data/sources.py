"""What a source's name stands for: embedded data, a download, or the user's own files."""

import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import presets
from engine.config import DataSettings
from engine.config.data import BUILT_IN_SOURCES
from engine.data.reading import Document, clean, read_documents
from engine.errors import UserError, near_miss

NAMES_TABLE = Path(presets.__file__).parent / "data" / "names.csv"
DOWNLOAD_TIMEOUT = 15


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


def open_source(source: str, settings: DataSettings, notes: list[str]) -> Iterator[Document]:
    if source == "python-docs":
        return iter([Document(Path(source), [clean(_python_docs())])])
    if source in BUILT_IN_SOURCES:
        path = NAMES_TABLE if source == "names" else downloaded(source)
        return read_documents(path, "utf-8", settings.kind, notes)
    path = Path(source)
    if not os.path.exists(source) and not path.suffix and (hint := near_miss(path.name, BUILT_IN_SOURCES)):  # noqa: PTH110 (never raises)
        raise UserError(f"{source} is neither a file nor a built-in source.{hint}")
    return read_documents(path, settings.encoding, settings.kind, notes)


def with_known_columns(source: str, settings: DataSettings) -> DataSettings:
    """The embedded table needs no column settings."""
    if source != "names":
        return settings
    columns = {
        "text_columns": settings.text_columns or ["name"],
        "label_column": settings.label_column or "sex",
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
    pooch.get_logger().setLevel("WARNING")  # it would write over the playground's screen
    try:
        downloader = pooch.HTTPDownloader(timeout=DOWNLOAD_TIMEOUT)
        return Path(
            pooch.retrieve(download.url, download.sha256, f"{name}.txt", folder, downloader=downloader)
        )
    except ValueError:
        cause = "what arrived is not the expected file"
    except OSError as error:  # requests' errors are of this kind too, and name no file
        cause = f"{error.filename}: {error.strerror}" if error.filename else "the server is out of reach"
    raise UserError(
        f"Could not download {name}: {cause}. Get {download.url} some other way, "
        "and point at your copy with --set data.source=FILE."
    )


def _python_docs() -> str:
    """The language reference that `help()` shows, made fit for cutting into splits.

    Topics quote whole sections of each other, which would put validation text in train, so each section
    appears once. Their order is scrambled, so that the end is about the same things as the start.
    """
    from pydoc_data.topics import topics

    before_heading = re.compile(r"\n\n+(?=\S.*\n[-=*~]{3,}\n)")
    sections: dict[str, str] = {}
    for _, topic in sorted(topics.items()):
        for section in before_heading.split(topic):
            # Copies differ in their underlines and footnotes, but open with the same words.
            sections.setdefault(" ".join(re.findall(r"\w+", section)[:30]), section.strip("\n"))
    return "".join(
        f"{sections[key]}\n\n" for key in sorted(sections, key=lambda key: zlib.crc32(key.encode()))
    )
