"""Tokenizers: characters, words and learned pieces, and those that wrap them for a task."""
