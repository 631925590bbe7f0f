"""The models, from the simplest: bigram, ngram, neural_bigram, bow, mlp, wavenet, rnn, gru, lstm and gpt.

base.py defines the interface that they all implement.
"""
