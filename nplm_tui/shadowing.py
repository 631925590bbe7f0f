"""Check that no file of the user's, such as an engine.py beside a notebook, shadows one of our packages."""

from importlib.util import find_spec
from pathlib import Path


def require_our_packages() -> None:
    our_root = Path(__file__).resolve().parents[1]
    for name in ("engine", "presets"):
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent.parent != our_root:
            raise ImportError(f"{spec.origin} hides the package {name}, which nplm_tui needs. Rename it.")
