"""How release 0.2.0 read the files that are now read differently. Its runs must keep their data."""

from engine.config import DataSettings


def applies(settings: DataSettings) -> bool:
    """Whether this is the data of such a run, which differs from today's in these ways.

    Cells and paragraphs lose their indentation. A book keeps its Project Gutenberg licence. Every file of a
    folder of splits is trained on, and a folder's Parquet files are skipped. Lines of JSON strings are taken
    as they are spelt, and a CSV file's delimiter is found from its lines, even if its cells have several.
    """
    return settings.read_as_format == 3


def without_indentation(text: str) -> str:
    return "\n".join(map(str.strip, text.split("\n")))
