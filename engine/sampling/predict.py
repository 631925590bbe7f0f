"""One step of generation: computing the next token's logits, penalising repeats, and sampling a token."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F

from engine.fast import inference_copy, without_onednn
from engine.models.base import LanguageModel
from engine.sampling.settings import GREEDY, SamplingSettings

PENALTY_WINDOW = 1024  # The repetition penalty looks back this many tokens.


class Continuation:
    """Next-token logits for sequences that grow a token at a time."""

    def __init__(self, model: LanguageModel, tokens: Tensor, padding: int) -> None:
        self._cache = model.new_cache()
        self._model = inference_copy(model) if self._cache else model
        self._padding = padding
        self._window = tokens[:, -model.context :]

    def logits(self) -> Tensor:
        with without_onednn() if self._cache else nullcontext():
            return self._model.next_logits(self._window, self._padding, self._cache)

    def append(self, tokens: Tensor) -> None:
        self._window = torch.cat([self._window, tokens[:, None].to(self._window.device)], 1)
        if self._window.shape[1] > self._model.context:
            self._window = self._window[:, -kept_on_overflow(self._model) :]
            self._cache = self._model.new_cache()


def kept_on_overflow(model: LanguageModel) -> int:
    """Return how many tokens to keep when the context is full.

    Dropping a token shifts every position, which invalidates the cache. So a model with a cache drops a
    quarter of its context at once.
    """
    return model.context - model.context // 4 if model.new_cache() else model.context


def choose(logits: Tensor, settings: SamplingSettings, generator: torch.Generator) -> Tensor:
    """Sample a token for each row, with the temperature, top-k and top-p: (B, V) -> (B,)."""
    logits = logits.float().cpu().nan_to_num()
    if settings.temperature < GREEDY:
        return logits.argmax(-1)
    if settings.top_k is not None and settings.top_k < logits.shape[-1]:
        top = logits.topk(settings.top_k)
        logits = torch.full_like(logits, -math.inf).scatter(-1, top.indices, top.values)
    shifted = logits - logits.amax(-1, keepdim=True)
    probabilities = (shifted / min(settings.temperature, 1e30)).softmax(-1)
    if settings.top_p < 1:
        ranked, order = probabilities.sort(-1, descending=True)
        outside_nucleus = ranked.cumsum(-1) - ranked >= max(settings.top_p, 1e-30)
        probabilities = probabilities.scatter(-1, order, ranked.masked_fill(outside_nucleus, 0))
    # The argmax of p / Exponential(1) is a sample from p. This is torch.multinomial without its slow checks.
    return (probabilities / torch.empty_like(probabilities).exponential_(generator=generator)).argmax(-1)


class RepetitionPenalty:
    """A penalty on tokens that would continue a repeat of an earlier passage.

    The usual penalty lowers every token seen so far, and a character model soon sees them all. This one
    subtracts n * log(penalty) from a token's logit, where n is the length of the repeat that it would make.
    """

    def __init__(self, penalty: float, prompts: Tensor) -> None:
        self._cost = math.log(penalty)
        self._tokens = prompts[:, :0].cpu()  # (B, T)
        # For each position, this counts the tokens just before it that match the end of the text.
        self._matched = torch.zeros_like(self._tokens)
        for tokens in prompts[:, -PENALTY_WINDOW:].cpu().unbind(1):
            self.append(tokens)

    def penalised(self, logits: Tensor) -> Tensor:
        if not self._cost:
            return logits
        lengths = torch.zeros(logits.shape, dtype=torch.int64)
        lengths.scatter_reduce_(1, self._tokens, self._matched + 1, "amax")
        return logits.float().cpu() - self._cost * lengths

    def append(self, tokens: Tensor) -> None:
        if self._cost:
            longer = (self._matched + 1) * (self._tokens == tokens[:, None])
            self._matched = F.pad(longer, (1, 0))[:, -PENALTY_WINDOW:]  # Each match advances one position.
            self._tokens = torch.cat([self._tokens, tokens[:, None]], 1)[:, -PENALTY_WINDOW:]
