"""Whether anyone has edited the files whose work the NumPy step does in their place.

Comparing a few steps would miss a print, or a rule that starts late in a run. So any edit to these files
turns the NumPy step off. After one that changes no result, a test gives the new value for UNEDITED.
"""

import hashlib
from pathlib import Path

ENGINE = Path(__file__).parents[1]
UNEDITED = "42c5b3e6bc6cfa61"
IMITATED_FILES = (
    "training/loop.py",
    "training/passes.py",
    "training/optimizers.py",
    "training/language.py",
    "models/mlp.py",
    "models/wavenet.py",
    "models/layers.py",
)


def fingerprint() -> str:
    source = "".join((ENGINE / name).read_text("utf-8") for name in IMITATED_FILES)
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def is_unedited() -> bool:
    return fingerprint() == UNEDITED
