"""Runs written up as one HTML file that needs no script and no network."""

from tui_app.report.write import Written, write_report

__all__ = ["Written", "write_report"]
