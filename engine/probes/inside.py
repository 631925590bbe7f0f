"""Looking inside a model: embeddings and their neighbours, activations, gradients and attention."""

import math
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.errors import UserError
from engine.events import Heatmap, Histogram, Inside, LayerHealth, NearestWords
from engine.models.base import LanguageModel, View, ViewKind, evaluating, keeping_buffers
from engine.sampling.generate import Sampler
from engine.text import near_miss
from engine.training.loop import Trainer
from engine.training.schedules import lr_share

MOST_POINTS = 200
MOST_ROWS = 64
ATTENTION_TOKENS = 24
MOST_WINDOW_TOKENS = 2**18
BINS = 40


def look_inside(trainer: Trainer, text: str) -> Inside:
    objective = trainer.objective
    objective.runtime.activate()
    sampler, model = Sampler(objective.model, objective.tokenizer, trainer.step), objective.model
    stream = objective.some_tokens(2048)
    tokens = sampler.prompt_tokens(text) if text else _first_example(sampler, stream)
    with evaluating(objective):
        histograms = tuple(_histograms(sampler, stream))
        attention = tuple(_attention(sampler, tokens[:, -min(ATTENTION_TOKENS, model.context) :]))
        heatmaps = attention or (_next_token_table(sampler, stream),)
    layers = tuple(_layer_health(trainer)) if model.settings.learns_by_gradient else ()
    table = model.parts().embedding
    embeddings, projected = (
        embedding_map(sampler, stream, MOST_POINTS),
        table is not None and table.embedding_dim > 2,
    )
    return Inside(trainer.step, embeddings, projected, histograms, layers, heatmaps, bool(attention))


def _commonest(sampler: Sampler, stream: Tensor, count: int) -> Tensor:
    """They are the ones worth drawing."""
    return stream.bincount(minlength=len(sampler.tokenizer)).argsort(descending=True, stable=True)[:count]


def _first_example(sampler: Sampler, stream: Tensor) -> Tensor:
    ids, boundary = stream[:ATTENTION_TOKENS].tolist(), sampler.tokenizer.boundary
    return stream[None, : ids.index(boundary, 1) if boundary in ids[1:] else len(ids)]


def embedding_map(
    sampler: Sampler, stream: Tensor | None, count: int
) -> tuple[tuple[str, float, float], ...]:
    """The tokens that are commonest in `stream`, in two dimensions."""
    if (embedding := sampler.model.parts().embedding) is None:
        return ()
    ids = _commonest(sampler, (sampler.prompt_tokens("")[0] if stream is None else stream).cpu(), count)
    points = embedding.weight.detach()[ids].float().cpu().nan_to_num()
    if points.shape[1] > 2:
        points = points - points.mean(0)
        axes = torch.linalg.svd(points, full_matrices=False).Vh[:2]
        # An axis has no sign of its own; fixing one keeps the picture from flipping between frames.
        points = points @ (axes * axes.sum(1, keepdim=True).sign()).T
    points = nn.functional.pad(points, (0, 2 - points.shape[1]))
    labels = map(sampler.tokenizer.label, ids.tolist())
    return tuple((label, x, y) for label, (x, y) in zip(labels, points.tolist(), strict=True))


def _histograms(sampler: Sampler, stream: Tensor) -> Iterator[Histogram]:
    model = sampler.model
    if model.sequential:
        length = min(model.context, len(stream), 64)
        inputs = stream.unfold(0, length, length)[: 256 // length]
    else:
        some = stream[: min(256, max(2, MOST_WINDOW_TOKENS // model.context))]
        inputs = nn.functional.pad(some, (model.context - 1, 0), value=sampler.tokenizer.start)
        inputs = inputs.unfold(0, model.context, 1)
    for view in model.views():
        if view.kind != "attention" and (outputs := _outputs(model, view, inputs)):
            values = torch.cat([each.flatten() for each in outputs])
            yield _histogram(view.title, values, _note(view.kind, values))
    logits = model(inputs)
    yield _histogram("logits", logits, _note("values", logits))


def _note(kind: ViewKind, values: Tensor) -> str:
    if kind == "saturation":
        return f"{(values.abs() > 0.99).float().mean():.0%} are saturated"
    if kind == "sparsity":
        return f"{(values > 0).float().mean():.0%} are active"
    return f"spread {values.float().std():.2f}"


def _outputs(model: LanguageModel, view: View, inputs: Tensor) -> list[Tensor]:
    """What each of the view's layers gives while the model reads `inputs`."""
    outputs: list[Tensor] = []

    def keep(layer: nn.Module, given: object, output: Tensor | tuple[Tensor, ...]) -> None:
        """Torch's recurrent layers also return their state. The next layer may change the tensor in place."""
        outputs.append((output[0] if isinstance(output, tuple) else output).clone())

    with ExitStack() as hooks:
        for layer in view.layers:
            hooks.enter_context(layer.register_forward_hook(keep))
        model(inputs)
    return outputs


def _histogram(title: str, values: Tensor, note: str) -> Histogram:
    counts, edges = values.flatten().float().cpu().nan_to_num().clamp(-1e9, 1e9).double().histogram(BINS)
    return Histogram(title, tuple(edges.tolist()), tuple(counts.long().tolist()), note)


def _heatmap(sampler: Sampler, title: str, ids: Tensor, values: Tensor) -> Heatmap:
    labels = tuple(map(sampler.tokenizer.label, ids.tolist()))
    return Heatmap(title, labels, labels, tuple(map(tuple, values.float().nan_to_num().tolist())))


def _next_token_table(sampler: Sampler, stream: Tensor) -> Heatmap:
    ids = _commonest(sampler, stream, MOST_ROWS).sort().values
    logits = sampler.model.next_logits(ids[:, None], sampler.tokenizer.start)
    title = "bigram table" if sampler.model.context == 1 else "what follows each first token"
    return _heatmap(sampler, title, ids, logits.softmax(-1)[:, ids])


def _attention(sampler: Sampler, tokens: Tensor) -> Iterator[Heatmap]:
    model, length = sampler.model, tokens.shape[1]
    for view in (view for view in model.views() if view.kind == "attention" and model.sequential):
        for block, weights in enumerate(_outputs(model, view, tokens), 1):
            if weights.dim() > 2 and weights.shape[-2:] == (length, length):  # a user's softmax may be any
                for head, values in enumerate(weights.reshape(-1, length, length), 1):
                    yield _heatmap(sampler, f"{view.title}, block {block} head {head}", tokens[0], values)


def _layer_health(trainer: Trainer) -> Iterator[LayerHealth]:
    """Tries the coming step on copies of the weights; a finished run repeats its last one.

    The next real step clears the gradients.
    """
    train = trainer.settings
    trainer.objective.train()
    with keeping_buffers(trainer.objective):
        trainer.gradient(min(trainer.step, train.steps - 1))
    matrices = {name: weight for name, weight in trainer.optimizer.parameters.items() if weight.dim() > 1}
    gradients = {name: _rms(weight.grad) for name, weight in matrices.items() if weight.grad is not None}
    trainer.clip()
    for name, gradient in gradients.items():
        # Taken at the full rate and scaled down, since a tiny update would be lost in rounding.
        update = _rms(trainer.optimizer.preview(name, train, train.lr)) * lr_share(train, trainer.step)
        size = _rms(matrices[name])
        layer = name.removeprefix("model.").removeprefix("net.").removesuffix(".weight")
        yield LayerHealth(layer, gradient, update / size if size else math.inf)


def _rms(values: Tensor) -> float:
    return float(values.detach().square().mean().sqrt().nan_to_num())


def nearest_words(sampler: Sampler, word: str, count: int = 10) -> NearestWords:
    if (embedding := sampler.model.parts().embedding) is None:
        raise UserError(f"{sampler.model.settings.name} has no embeddings, so its tokens have no neighbours.")
    token = _token(sampler, unicodedata.normalize("NFC", word))
    table = embedding.weight.detach().float().nan_to_num()
    similarity = (F.normalize(table, dim=1) @ F.normalize(table[token], dim=0)).cpu()
    similarity[token] = -2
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
