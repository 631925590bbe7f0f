"""How release 0.2.0 read the files that are now read differently. Its runs must keep their data."""

from engine.config import DataSettings


def applies(settings: DataSettings) -> bool:
    """Besides stripping indentation, such a run lacks what was added since.

    It keeps a Project Gutenberg licence, trains on every file of a folder of splits, skips a folder's
    Parquet files, and takes lines of JSON strings as they are spelt.
    """
    return settings.read_as_format == 3


def without_indentation(text: str) -> str:
    return "\n".join(map(str.strip, text.split("\n")))
