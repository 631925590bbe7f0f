"""The terminal, which may go away at any moment."""

import os
import sys

from textual.driver import Driver

from tui_app.playground.paste import PasteParser


def terminal_is_gone() -> bool:
    """A terminal that has hung up no longer answers as one."""
    return not os.isatty(0)


def discard_dead_output() -> None:
    """So that neither a last message nor Python's final flush fails on a dead terminal."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def sturdy_driver() -> type[Driver] | None:
    """None leaves the choice to Textual."""
    if sys.platform == "win32":
        from textual.drivers import win32

        win32.XTermParser = PasteParser  # its input thread offers no other way to choose one
        return None
    from tui_app.playground.driver import SturdyDriver

    return SturdyDriver
