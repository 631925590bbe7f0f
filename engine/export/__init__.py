"""Handing a run to other tools: its model, its tokenizer and its logs."""
