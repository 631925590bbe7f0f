"""Token healing: continuing a prompt that ends in a space, or inside a word.

In training, " Holmes" was always one token, so the model has never seen " Hol" followed by "mes". The
prompt's last tokens are therefore taken back and sampled again, among the tokens that match the same text.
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
    """Return the longest suffix of the prompt whose text is a prefix of some other token.

    Only `typed` text is healed, and not what a template put before it. At least one token must remain.
    """
    for count in range(min(MOST_TAKEN_BACK, len(typed), len(prompt) - 1), 0, -1):
        ending = list(typed[-count:])
        if ending == list(prompt[-count:]) and set(tokenizer.plain.completions(ending)) - {ending[0]}:
            return ending
    return []


class TokenHealing:
    """A constraint on a batch of samples, until each has spelt out the text that was taken back.

    At each position, a sample takes either a token that covers all the remaining text, which ends the
    constraint, or the prompt's own token. That token is weighted by the probability of spelling the rest.
    """

    def __init__(
        self, model: LanguageModel, tokenizer: Tokenizer, kept: Tensor, taken_back: list[int]
    ) -> None:
        self._remaining = list(taken_back)
        self._biases = _biases(model, tokenizer, kept[:1], taken_back)
        self._is_constrained = torch.ones(len(kept), 1, dtype=torch.bool)

    def constrained(self, logits: Tensor) -> Tensor:
        if not self._remaining:
            return logits
        return logits.float().cpu() + torch.where(self._is_constrained, self._biases[0], 0.0)

    def append(self, tokens: Tensor) -> None:
        if self._remaining:
            self._is_constrained = self._is_constrained & (tokens[:, None] == self._remaining[0])
            del self._remaining[0], self._biases[0]


def _biases(model: LanguageModel, tokenizer: Tokenizer, kept: Tensor, taken_back: list[int]) -> list[Tensor]:
    """Return what to add to the logits at each position. Each depends on the next, so work backwards."""
    log_probabilities = _log_probabilities_after_each(model, tokenizer, kept, taken_back[:-1])
    biases: list[Tensor] = []
    rest_log_probability = 0.0
    for position in reversed(range(len(taken_back))):
        bias = torch.full((len(tokenizer),), -math.inf)
        bias[tokenizer.plain.completions(taken_back[position:])] = 0.0
        bias[taken_back[position]] = rest_log_probability
        biases.insert(0, bias)
        if position > 0:
            rest_log_probability = float((log_probabilities[position - 1] + bias).logsumexp(0))
    return biases


def _log_probabilities_after_each(
    model: LanguageModel, tokenizer: Tokenizer, kept: Tensor, tokens: list[int]
) -> list[Tensor]:
    continuation = Continuation(model, kept, tokenizer.start)
    found = []
    for token in tokens:
        continuation.append(torch.tensor([token]))
        with evaluating(model):
            found.append(continuation.logits()[0].float().cpu().log_softmax(-1))
    return found
