"""A grid of runs, and whether their differences are more than seed noise."""
