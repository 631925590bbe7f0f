"""How release 0.2.0 (run format 3) read files. These rules are kept so that its runs get the same data."""

from engine.config import DataSettings


def applies(settings: DataSettings) -> bool:
    """Whether these settings belong to a run of release 0.2.0 or earlier, which reads files differently.

    Cells and paragraphs lose their indentation. A book keeps its Project Gutenberg licence. Every file of a
    folder of splits is trained on, and a folder's Parquet files are skipped. Lines of JSON strings are not
    parsed, and a CSV file's delimiter is found line by line, even if its cells have several lines.
    """
    return settings.read_as_format == 3


def without_indentation(text: str) -> str:
    return "\n".join(map(str.strip, text.split("\n")))
