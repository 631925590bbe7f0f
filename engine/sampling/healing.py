"""Token healing: continuing a prompt that ends in a space, or inside a word.

In training, " Holmes" was always one token, so a model has never seen " Hol" go on with "mes". The prompt's
last tokens are therefore taken back, and the model draws them again, from among all that spell the same text.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from engine.data.tokens.base import Tokenizer
from engine.models.base import LanguageModel, evaluating
from engine.sampling.predict import Continuation

MOST_TAKEN_BACK = 8


def tokens_to_take_back(tokenizer: Tokenizer, prompt: Sequence[int], typed: Sequence[int]) -> list[int]:
    """The longest end of the prompt that is the start of some other token.

    Only `typed` text is healed, and not what a template put before it. At least one token must remain.
    """
    for count in range(min(MOST_TAKEN_BACK, len(typed), len(prompt) - 1), 0, -1):
        ending = list(typed[-count:])
        if ending == list(prompt[-count:]) and set(tokenizer.plain.completions(ending)) - {ending[0]}:
            return ending
    return []


class TokenHealing:
    """Constrains a batch of samples until each has spelt out the text that was taken back.

    At each place, a sample draws either a token that covers all the remaining text, which frees it, or
    the prompt's own token. The odds of that one are multiplied by the chance of spelling the rest after it.
    """

    def __init__(
        self, model: LanguageModel, tokenizer: Tokenizer, kept: Tensor, taken_back: list[int]
    ) -> None:
        self._remaining = list(taken_back)
        self._biases = _biases(model, tokenizer, kept[:1], taken_back)
        self._is_constrained = torch.ones(len(kept), 1, dtype=torch.bool)

    def constrained(self, logits: Tensor) -> Tensor:
        """(B, V) -> (B, V)"""
        if not self._remaining:
            return logits
        return logits.float().cpu() + torch.where(self._is_constrained, self._biases[0], 0.0)

    def append(self, tokens: Tensor) -> None:
        """(B,)"""
        if self._remaining:
            self._is_constrained = self._is_constrained & (tokens[:, None] == self._remaining[0])
            del self._remaining[0], self._biases[0]


def _biases(model: LanguageModel, tokenizer: Tokenizer, kept: Tensor, taken_back: list[int]) -> list[Tensor]:
    """For each place, what to add to the logits. Each depends on the next, so the last comes first."""
    log_probabilities = _log_probabilities_after_each(model, tokenizer, kept, taken_back[:-1])
    biases: list[Tensor] = []
    chance_of_the_rest = 0.0  # as a logarithm
    for place in reversed(range(len(taken_back))):
        bias = torch.full((len(tokenizer),), -math.inf)
        bias[tokenizer.plain.completions(taken_back[place:])] = 0.0
        bias[taken_back[place]] = chance_of_the_rest
        biases.insert(0, bias)
        if place > 0:
            chance_of_the_rest = float((log_probabilities[place - 1] + bias).logsumexp(0))
    return biases


def _log_probabilities_after_each(
    model: LanguageModel, tokenizer: Tokenizer, kept: Tensor, tokens: list[int]
) -> list[Tensor]:
    continuation, found = Continuation(model, kept, tokenizer.start), []
    for token in tokens:
        continuation.append(torch.tensor([token]))
        with evaluating(model):
            found.append(continuation.logits()[0].float().cpu().log_softmax(-1))
    return found
