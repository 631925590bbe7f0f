"""The notes about its data that a command has met. Each is shown once, and `--json` lists them all."""

from collections.abc import Iterable


class Notes:
    def __init__(self) -> None:
        self._notes: list[str] | None = None  # None until data is read

    def add(self, notes: Iterable[str]) -> list[str]:
        """Returns those that are new: a sweep reads the same file for every run."""
        known = self._notes or []
        new = [note for note in dict.fromkeys(notes) if note not in known]
        self._notes = known + new
        return new

    def as_json(self) -> dict[str, list[str]]:
        return {} if self._notes is None else {"notes": self._notes}

    def clear(self) -> None:
        self._notes = None


NOTES = Notes()
