"""The Textual playground."""

from tui_app.playground.launch import launch

__all__ = ["launch"]
