"""Generating text, and asking a model what it expects. The defaults are here so that --help can show them."""

DEFAULT_COUNT = {"items": 10, "text": 1}
TEMPERATURE, TOP_P, MAX_TOKENS = 1.0, 1.0, 300
CHAT_TEMPERATURE = 0.2  # a small model loses the thread at 1
