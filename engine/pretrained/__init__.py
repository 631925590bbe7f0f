"""Trained models for a run to start from, such as the published GPT-1 and GPT-2."""

import os
from pathlib import Path

from engine.runs.folder import is_export


def is_hub_model(source: str) -> bool:
    """Return whether `source` is hf:OWNER/MODEL[@REVISION], or a folder that transformers saved."""
    has_config = os.path.isfile(f"{source}/config.json")  # noqa: PTH113 (never raises)
    return source.startswith("hf:") or (has_config and not is_export(Path(source)))
