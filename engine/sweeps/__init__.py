"""Sweeps: train a grid of runs, and test whether they differ by more than seed noise."""
