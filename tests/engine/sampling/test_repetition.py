import math

import torch

from engine.sampling.predict import RepetitionPenalty


def longest_repeat(text):
    """Of the endings of `text`, the longest that also ends earlier in it."""
    return max(n for n in range(len(text)) if text[len(text) - n :] in text[:-1])


def test_a_token_costs_the_length_of_the_passage_that_it_would_repeat():
    tokens = torch.randint(3, (4, 40), generator=torch.Generator().manual_seed(0))
    repetition = RepetitionPenalty(math.e, tokens[:, :5])
    for length in range(5, 40):
        texts = ["".join(map(str, row[:length])) for row in tokens.tolist()]
        expected = [[-longest_repeat(f"{text}{token}") for token in range(4)] for text in texts]
        assert repetition.penalised(torch.zeros(4, 4)).tolist() == expected
        repetition.append(tokens[:, length])
