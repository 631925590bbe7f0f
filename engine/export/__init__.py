"""Exports a run's model, tokenizer and logs for other tools."""
