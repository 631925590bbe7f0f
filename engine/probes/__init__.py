"""Probes inspect a model or a run without changing it."""
