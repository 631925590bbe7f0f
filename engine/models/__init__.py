"""The models. Read bigram.py, mlp.py and gpt.py; base.py says what the rest of the engine asks of them."""
