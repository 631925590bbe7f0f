"""How surprised a model is by each token of a text, and what it expects next."""

import torch

from engine.events import Explained
from engine.models.base import evaluating
from engine.sampling.generate import Sampler
from engine.text import ARROW

MOST_TOKENS, MOST_ANSWERS = 300, 30


def surprise_at(sampler: Sampler, text: str) -> Explained:
    model, tokenizer = sampler.model, sampler.tokenizer
    tokens = sampler.prompt_tokens(text)[:, -MOST_TOKENS:]
    if tokenizer.boundary is None and text:
        tokens = torch.cat([sampler.prompt_tokens(""), tokens], 1)
    ids = tokens[0].tolist()
    with evaluating(model):
        whole = min(len(ids), model.context) if model.sequential else 0
        rows = [*model(tokens[:, :whole])[0]] if whole else []
        rows += [model.next_logits(tokens[:, : n + 1], tokenizer.start)[0] for n in range(whole, len(ids))]
        log_probabilities = torch.stack(rows).float().log_softmax(-1).cpu()
    surprise = tuple((tokenizer.label(t), -float(log_probabilities[n, t])) for n, t in enumerate(ids[1:]))
    if tokenizer.prompts:  # it has not learned to predict those
        written = len(tokenizer.encode(text.partition(ARROW)[2]))
        surprise = surprise[max(0, len(surprise) - written) :]
    top = log_probabilities[-1].exp().topk(min(MOST_ANSWERS, len(tokenizer)))
    labels = map(tokenizer.label, top.indices.tolist())
    return Explained(text, surprise, tuple(zip(labels, top.values.tolist(), strict=True)))
