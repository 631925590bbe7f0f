"""Look inside a model: its embeddings, nearest neighbours, attention maps and per-token losses."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.errors import UserError
from engine.events import Explained, NearestWords
from engine.models.base import View, evaluating
from engine.pictures import Heatmap, Inside, InsideView
from engine.probes.layers import layer_health, layer_outputs
from engine.sampling.generate import Sampler
from engine.text import ARROW, near_miss
from engine.training.loop import Trainer

MOST_POINTS = 200  # in the plot of embeddings
MOST_ROWS = 64  # in the table of next-token probabilities
ATTENTION_TOKENS = 24
MOST_TOKENS, MOST_ANSWERS = 300, 30  # how many tokens `surprise_at` scores, and how many next ones it lists


def look_inside(trainer: Trainer, text: str, view: InsideView | None = None) -> Inside:
    """Compute one view, or all if `view` is None. `text` is the input for attention maps. Training waits."""
    task, model = trainer.task, trainer.task.model
    task.runtime.activate()
    sampler, stream = Sampler(model, task.tokenizer, trainer.step), task.example_tokens(2048)
    table, has_gradients = model.parts().embedding, model.settings.learns_by_gradient
    attention: tuple[Heatmap, ...] = ()
    heatmaps: tuple[Heatmap, ...] = ()
    if view in (None, "heatmaps"):
        tokens = sampler.prompt_tokens(text) if text else _first_example(sampler, stream)
        with evaluating(model):
            attention = tuple(_attention(sampler, tokens[:, -min(ATTENTION_TOKENS, model.context) :]))
            heatmaps = attention or (_next_token_table(sampler, stream),)
    return Inside(
        trainer.step,
        view,
        embeddings=embedding_map(sampler, stream, MOST_POINTS) if view in (None, "embeddings") else (),
        projected=table is not None and table.embedding_dim > 2,
        outputs=tuple(layer_outputs(task)) if view in (None, "activations") else (),
        layers=tuple(layer_health(trainer)) if has_gradients and view in (None, "gradients") else (),
        heatmaps=heatmaps,
        shows_attention=bool(attention),
    )


def _commonest(sampler: Sampler, stream: Tensor, count: int) -> Tensor:
    return stream.bincount(minlength=len(sampler.tokenizer)).argsort(descending=True, stable=True)[:count]


def _first_example(sampler: Sampler, stream: Tensor) -> Tensor:
    ids, tokenizer = stream[:ATTENTION_TOKENS].tolist(), sampler.tokenizer
    has_another = tokenizer.boundary is not None and tokenizer.start in ids[1:]  # as in a list of names
    return stream[None, : ids.index(tokenizer.start, 1) if has_another else len(ids)]


def embedding_map(
    sampler: Sampler, stream: Tensor | None, count: int
) -> tuple[tuple[str, float, float], ...]:
    """Return the embeddings of the commonest tokens in `stream`, projected to two dimensions by PCA."""
    if (embedding := sampler.model.parts().embedding) is None:
        return ()
    ids = _commonest(sampler, (sampler.prompt_tokens("")[0] if stream is None else stream).cpu(), count)
    points = embedding.weight.detach()[ids].float().cpu().nan_to_num()
    if points.shape[1] > 2:
        points = points - points.mean(0)
        axes = torch.linalg.svd(points, full_matrices=False).Vh[:2]
        # A principal axis has an arbitrary sign. Fixing it stops the picture from flipping between frames.
        points = points @ (axes * axes.sum(1, keepdim=True).sign()).T
    points = nn.functional.pad(points, (0, 2 - points.shape[1]))
    labels = map(sampler.tokenizer.label, ids.tolist())
    return tuple((label, x, y) for label, (x, y) in zip(labels, points.tolist(), strict=True))


def heatmap(
    title: str, rows: Iterable[str], columns: Iterable[str], values: Tensor, are_probabilities: bool = True
) -> Heatmap:
    data = values.detach().float().cpu().contiguous().numpy().tobytes()
    return Heatmap(title, tuple(rows), tuple(columns), data, are_probabilities)


def _token_heatmap(sampler: Sampler, title: str, ids: Tensor, values: Tensor) -> Heatmap:
    labels = tuple(map(sampler.tokenizer.label, ids.tolist()))
    return heatmap(title, labels, labels, values)


def _next_token_table(sampler: Sampler, stream: Tensor) -> Heatmap:
    ids = _commonest(sampler, stream, MOST_ROWS).sort().values
    logits = sampler.model.next_logits(ids[:, None], sampler.tokenizer.start)
    title = "bigram table" if sampler.model.context == 1 else "what follows each token, if it comes first"
    return _token_heatmap(sampler, title, ids, logits.softmax(-1)[:, ids])


def outputs_of(view: View, model: nn.Module, tokens: Tensor) -> list[Tensor]:
    """Return the outputs of a group of layers (a `View`), in the order that the model calls them."""
    outputs: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in view.layers:
            hooks.enter_context(layer.register_forward_hook(lambda _, __, out: outputs.append(out)))
        model(tokens)
    return outputs


def _attention(sampler: Sampler, tokens: Tensor) -> Iterator[Heatmap]:
    model, length = sampler.model, tokens.shape[1]
    for view in (view for view in model.views() if view.kind == "attention" and model.sequential):
        for block, weights in enumerate(outputs_of(view, model, tokens)):
            if weights.dim() > 2 and weights.shape[-2:] == (length, length):  # Skip any other softmax.
                for head, values in enumerate(weights.reshape(-1, length, length)):
                    yield _token_heatmap(
                        sampler, f"{view.title}, block {block} head {head}", tokens[0], values
                    )


def nearest_words(sampler: Sampler, word: str, count: int = 10) -> NearestWords:
    if (embedding := sampler.model.parts().embedding) is None:
        raise UserError(f"{sampler.model.settings.name} has no embeddings, so its tokens have no neighbours.")
    token = _token(sampler, unicodedata.normalize("NFC", word))
    table = embedding.weight.detach().float().nan_to_num()
    similarity = (F.normalize(table, dim=1) @ F.normalize(table[token], dim=0)).cpu()
    similarity[token] = -2  # This is below any cosine, so the word is not its own neighbour.
    top = similarity.topk(min(count, len(table) - 1))
    labels = map(sampler.tokenizer.label, top.indices.tolist())
    return NearestWords(word, tuple(zip(labels, top.values.tolist(), strict=True)))


def _token(sampler: Sampler, word: str) -> int:
    labels = {sampler.tokenizer.label(token): token for token in range(len(sampler.tokenizer))}
    # In GPT-2 a word usually carries the space before it, and GPT-1 knows only lower case.
    for spelling in (f" {word}", word, word.lower()):
        if spelling in labels:
            return labels[spelling]
    raise UserError(f"{word!r} is not one of the model's tokens.{near_miss(word, list(labels))}")


def surprise_at(sampler: Sampler, text: str) -> Explained:
    """Return the loss of each token of the text, and the likeliest next tokens."""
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
    if tokenizer.prompts:  # The model was not trained to predict prompts, so score only the answer.
        written = len(tokenizer.encode(text.partition(ARROW)[2]))
        surprise = surprise[max(0, len(surprise) - written) :]
    top = log_probabilities[-1].exp().topk(min(MOST_ANSWERS, len(tokenizer)))
    labels = map(tokenizer.label, top.indices.tolist())
    return Explained(text, surprise, tuple(zip(labels, top.values.tolist(), strict=True)))
