"""Which tokens a model treats alike: the nearest rows of its embedding table."""

import unicodedata

from torch.nn import functional as F

from engine.errors import UserError, near_miss
from engine.events import NearestWords
from engine.models.gpt import GPT
from engine.models.mlp import MLP
from engine.sampling.generate import Speaker


def nearest_words(speaker: Speaker, word: str, count: int = 10) -> NearestWords:
    if not isinstance(speaker.model, MLP | GPT):
        raise UserError("A count bigram has no embeddings, so its tokens have no neighbours.")
    token = _token(speaker, unicodedata.normalize("NFC", word))
    table = speaker.model.embedding.weight.detach().float().nan_to_num()
    similarity = (F.normalize(table, dim=1) @ F.normalize(table[token], dim=0)).cpu()
    similarity[token] = -2
    top = similarity.topk(min(count, len(table) - 1))
    labels = map(speaker.tokenizer.label, top.indices.tolist())
    return NearestWords(word, tuple(zip(labels, top.values.tolist(), strict=True)))


def _token(speaker: Speaker, word: str) -> int:
    labels = {speaker.tokenizer.label(token): token for token in range(len(speaker.tokenizer))}
    # In GPT-2 a word usually carries the space before it, and GPT-1 knows only lower case.
    for spelling in (f" {word}", word, word.lower()):
        if spelling in labels:
            return labels[spelling]
    raise UserError(f"{word!r} is not one of the model's tokens.{near_miss(word, list(labels))}")
