"""Supervised fine-tuning on labelled rows, as in the GPT-1 paper. task.py is the place to start."""
