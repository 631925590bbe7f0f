"""Trained models for a run to start from, such as the published GPT-1 and GPT-2."""

import os


def is_hub_model(source: str) -> bool:
    """hf:OWNER/MODEL, hf:OWNER/MODEL@REVISION, or a folder of the same form."""
    return source.startswith("hf:") or os.path.isfile(f"{source}/config.json")  # noqa: PTH113 (never raises)
