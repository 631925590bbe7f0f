"""The entry point of `python -m tui_app`. Like the command, it imports nothing from the working folder."""

import sys
from os.path import dirname

# `python -m` puts the working folder first on the path. It stays there only if it is this checkout.
if not sys.flags.safe_path and sys.path[0] != dirname(dirname(__file__)):  # noqa: PTH120
    del sys.path[0]

from tui_app.cli.main import main

main()
