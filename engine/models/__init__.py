"""The bigram, the MLP and the GPT. Start with base.py, then read them in that order."""
