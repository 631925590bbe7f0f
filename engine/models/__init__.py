"""The models, from the simplest: bigram, ngram, neural_bigram, bow, mlp, wavenet, rnn, gru, lstm and gpt.

base.py says what the rest of the engine asks of them.
"""
