"""A grid of runs, and whether their differences are more than seed noise."""

from engine.sweeps.plan import grid

__all__ = ["grid"]
