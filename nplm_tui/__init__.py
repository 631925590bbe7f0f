"""nplm-tui from Python: train a run or load one, then sample, score and look inside it.

    run = nplm_tui.train("mlp", {"train.steps": 300})
    run.sample(n=5)

Importing this does not load torch, and changes nothing about the process.
"""

from importlib.util import find_spec
from pathlib import Path

# A notebook imports from its own folder first, so a user's engine.py would shadow our package.
_our_root = Path(__file__).resolve().parents[1]
for _name in ("engine", "presets"):
    _spec = find_spec(_name)
    if _spec and _spec.origin and Path(_spec.origin).resolve().parent.parent != _our_root:
        raise ImportError(f"{_spec.origin} hides the package {_name}, which nplm_tui needs. Rename it.")

from engine.errors import UserError  # noqa: E402
from nplm_tui.run import History, Run, Tokenizer, fit, load, train  # noqa: E402

__all__ = ["History", "Run", "Tokenizer", "UserError", "fit", "load", "train"]
