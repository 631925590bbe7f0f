"""These have moved to engine.atomic."""

from engine.atomic import building, despite_replacing, replacing, write_text

__all__ = ["building", "despite_replacing", "replacing", "write_text"]
