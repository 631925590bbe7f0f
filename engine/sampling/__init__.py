"""Generating text, and asking a model what it expects."""
