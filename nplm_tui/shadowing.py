"""A notebook imports from its own folder first, where an engine.py would stand in for our package."""

from importlib.util import find_spec
from pathlib import Path


def require_our_packages() -> None:
    for name in ("engine", "presets"):
        spec = find_spec(name)
        if (
            spec
            and spec.origin
            and Path(spec.origin).resolve().parents[1:2] != Path(__file__).resolve().parents[1:2]
        ):
            raise ImportError(f"{spec.origin} hides the package {name}, which nplm_tui needs. Rename it.")
