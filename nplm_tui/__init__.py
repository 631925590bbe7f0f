"""nplm-tui from Python: train a run or load one, then sample, score and look inside it.

    run = nplm_tui.train("mlp", {"train.steps": 300})
    run.sample(n=5)

Importing this does not load torch, and changes nothing about the process.
"""

from nplm_tui.run import History, Run, Tokenizer, fit, load, train
from nplm_tui.shadowing import require_our_packages

require_our_packages()

from engine.errors import UserError  # noqa: E402

__all__ = ["History", "Run", "Tokenizer", "UserError", "fit", "load", "train"]
