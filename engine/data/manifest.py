"""What a run keeps about its data besides the settings, so that it reads the same data again."""

from pydantic import BaseModel


class Manifest(BaseModel):
    files: dict[str, list[str]] = {}  # for each source key that names a folder or a pattern: paths below it
    python_docs: str | None = None  # which differs from one Python to the next
    base_overlap: dict[str, float] = {}  # the share of each held-out split that the base trained on
