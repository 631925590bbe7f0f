"""Sampling text from a model."""

import math
import secrets
import time
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import torch

from engine.data.tokenizers import Tokenizer
from engine.events import Explained, Notice, Sample, Samples, Working
from engine.job import Job, within
from engine.models.base import LanguageModel, evaluating
from engine.sampling import DEFAULT_COUNT
from engine.sampling.predict import Continuation, choose
from engine.sampling.settings import SamplingSettings

REPORT_SECONDS = 0.05
BATCH_TOKENS = 32_768  # of context, which bounds the key-value cache
EXPLAINED_TOKENS = 300


@dataclass(frozen=True)
class Sampler:
    """All that sampling needs, live or from a checkpoint."""

    model: LanguageModel
    tokenizer: Tokenizer
    step: int

    def prompt_tokens(self, prompt: str) -> torch.Tensor:
        """(1, T)"""
        tokens = self.tokenizer.encode(unicodedata.normalize("NFC", prompt)).tolist()
        if self.tokenizer.boundary is not None or not tokens:
            tokens.insert(0, self.tokenizer.start)
        return torch.tensor([tokens], device=next(self.model.parameters()).device)


def generate(
    sampler: Sampler, settings: SamplingSettings, mark: Callable[[Sample], Sample] = lambda sample: sample
) -> Job[Samples]:
    """Streams the samples as they grow. `mark` is given each finished one."""
    model, tokenizer, boundary = sampler.model, sampler.tokenizer, sampler.tokenizer.boundary
    prompt = sampler.prompt_tokens(settings.prompt)
    shown = prompt[0, boundary is not None or not settings.prompt :].tolist()
    if len(shown) > model.context:
        yield Notice(
            f"The prompt was cropped: the model sees only its last {model.context} of {len(shown)} tokens."
        )
    generator = torch.Generator().manual_seed(
        secrets.randbits(63) if settings.seed is None else settings.seed
    )
    wanted = settings.n or DEFAULT_COUNT["text" if boundary is None else "items"]
    # Decoding the prompt's own tokens with the rest gives the right spacing where they meet.
    decoded_prompt = len(tokenizer.decode(shown))
    finished: list[Sample] = []
    reported = time.monotonic()

    def texts(rows: list[list[int]]) -> list[str]:
        return [settings.prompt + tokenizer.decode(shown + row)[decoded_prompt:] for row in rows]

    while len(finished) < wanted:
        size = min(wanted - len(finished), max(1, BATCH_TOKENS // max(model.context, len(tokenizer) // 64)))
        continuation = Continuation(model, prompt.expand(size, -1), tokenizer.start)
        rows: list[list[int]] = [[] for _ in range(size)]
        growing = list(range(size))
        for _ in range(settings.max_tokens):
            with evaluating(model), torch.inference_mode():
                tokens = choose(continuation.logits(), settings, generator)
            drawn = tokens.tolist()
            growing = [row for row in growing if drawn[row] != boundary]
            if not growing:
                break
            for row in growing:
                rows[row].append(drawn[row])
            continuation.append(tokens)
            if time.monotonic() - reported > REPORT_SECONDS:
                yield Samples((*finished, *map(Sample, texts(rows))), sampler.step, done=False)
                reported = time.monotonic()
        cut = set(growing) if boundary is not None else set()  # running text has no end to reach
        finished += (mark(Sample(text, cut=row in cut)) for row, text in enumerate(texts(rows)))
    return Samples(tuple(finished), sampler.step, done=True)


def glimpse(sampler: Sampler, items: int, tokens: int) -> Job[tuple[str, ...]]:
    """Some short items, or one running text of so many tokens. The seed is fixed."""
    running = sampler.tokenizer.boundary is None
    settings = SamplingSettings(n=1 if running else items, max_tokens=tokens if running else 24, seed=0)
    drawn = yield from within(math.inf, generate(sampler, settings), Working("sampling"))
    return tuple(sample.text for sample in drawn.samples) if drawn else ()


def explain(sampler: Sampler, text: str) -> Job[None]:
    """How surprised the model is by each token of a text, and what it expects next."""
    model, tokenizer = sampler.model, sampler.tokenizer
    tokens = sampler.prompt_tokens(text)[:, -EXPLAINED_TOKENS:]
    if tokenizer.boundary is None and text:
        tokens = torch.cat([sampler.prompt_tokens(""), tokens], 1)
    ids = tokens[0].tolist()
    with evaluating(model):
        whole = min(len(ids), model.context) if model.sequential else 0
        rows = [*model(tokens[:, :whole])[0]] if whole else []
        rows += [model.next_logits(tokens[:, : n + 1], tokenizer.start)[0] for n in range(whole, len(ids))]
        log_probabilities = torch.stack(rows).float().log_softmax(-1).cpu()
    surprise = tuple((tokenizer.label(t), -float(log_probabilities[n, t])) for n, t in enumerate(ids[1:]))
    top = log_probabilities[-1].exp().topk(min(30, len(tokenizer)))
    labels = map(tokenizer.label, top.indices.tolist())
    yield Explained(text, surprise, tuple(zip(labels, top.values.tolist(), strict=True)))
