"""Looking inside a model: embeddings, activations, gradients and what it attends to."""

import math
from collections.abc import Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from engine.events import Heatmap, Histogram, Inside, LayerHealth
from engine.models.attention import Attention
from engine.models.bigram import Bigram
from engine.models.gpt import GPT, FeedForward
from engine.models.mlp import MLP
from engine.sampling.generate import Speaker
from engine.sampling.predict import next_logits
from engine.training.objective import looking
from engine.training.schedules import lr_share
from engine.training.trainer import Trainer

MOST_POINTS = 200
MOST_ROWS = 64
ATTENTION_TOKENS = 24
MOST_WINDOW_TOKENS = 2**18
BINS = 40


def look_inside(trainer: Trainer, text: str) -> Inside:
    objective = trainer.objective
    objective.runtime.activate()
    speaker = Speaker(objective.model, objective.tokenizer, trainer.step)
    model = speaker.model
    stream = objective.some_tokens(2048)
    # The commonest tokens are the ones worth drawing.
    counts = stream.bincount(minlength=len(speaker.tokenizer))
    common = counts.argsort(descending=True, stable=True)
    tokens = speaker.prompt_tokens(text) if text else _first_example(speaker, stream)
    with looking(objective):
        embeddings = embedding_map(speaker, common[:MOST_POINTS])
        histograms = tuple(_histograms(speaker, stream))
        if isinstance(model, GPT):
            heatmaps = tuple(_attention(speaker, tokens[:, -min(ATTENTION_TOKENS, model.context) :]))
        else:
            heatmaps = (_next_token_table(speaker, common[:MOST_ROWS].sort().values),)
    projected = objective.config.model.embedding_dim > 2
    layers = () if isinstance(model, Bigram) else tuple(_layer_health(trainer))
    return Inside(trainer.step, embeddings, projected, histograms, layers, heatmaps)


def _first_example(speaker: Speaker, stream: Tensor) -> Tensor:
    ids, boundary = stream[:ATTENTION_TOKENS].tolist(), speaker.tokenizer.boundary
    return stream[None, : ids.index(boundary, 1) if boundary in ids[1:] else len(ids)]


def embedding_map(speaker: Speaker, ids: Tensor) -> tuple[tuple[str, float, float], ...]:
    if not isinstance(speaker.model, MLP | GPT):
        return ()
    points = speaker.model.embedding.weight[ids].float().cpu().nan_to_num()
    if points.shape[1] > 2:
        points = points - points.mean(0)
        axes = torch.linalg.svd(points, full_matrices=False).Vh[:2]
        # An axis has no sign of its own; fixing one keeps the picture from flipping between frames.
        points = points @ (axes * axes.sum(1, keepdim=True).sign()).T
    points = nn.functional.pad(points, (0, 2 - points.shape[1]))
    labels = map(speaker.tokenizer.label, ids.tolist())
    return tuple((label, x, y) for label, (x, y) in zip(labels, points.tolist(), strict=True))


def _histograms(speaker: Speaker, stream: Tensor) -> Iterator[Histogram]:
    model = speaker.model
    if isinstance(model, GPT):
        hidden: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in (module for module in model.modules() if isinstance(module, FeedForward)):
                hooks.enter_context(layer.up.register_forward_hook(lambda _, __, out: hidden.append(out)))
            length = min(model.context, len(stream), 64)
            logits = model(stream.unfold(0, length, length)[: 256 // length])
        values = torch.cat(hidden)
        yield _histogram("hidden units, before the activation", values, f"{_share(values > 0)} are active")
    else:
        some = stream[: min(256, max(2, MOST_WINDOW_TOKENS // model.context))]
        windows = nn.functional.pad(some, (model.context - 1, 0), value=speaker.tokenizer.start)
        windows = windows.unfold(0, model.context, 1)
        logits = model(windows)
        if isinstance(model, MLP):
            h = model.activations(windows)[1]
            yield _histogram("hidden units, after tanh", h, f"{_share(h.abs() > 0.99)} are saturated")
    yield _histogram("logits", logits, f"spread {logits.float().std():.2f}")


def _share(chosen: Tensor) -> str:
    return f"{chosen.float().mean():.0%}"


def _histogram(title: str, values: Tensor, note: str) -> Histogram:
    counts, edges = values.flatten().float().cpu().nan_to_num().clamp(-1e9, 1e9).double().histogram(BINS)
    return Histogram(title, tuple(edges.tolist()), tuple(counts.long().tolist()), note)


def _heatmap(speaker: Speaker, title: str, ids: Tensor, values: Tensor) -> Heatmap:
    labels = tuple(map(speaker.tokenizer.label, ids.tolist()))
    return Heatmap(title, labels, labels, tuple(map(tuple, values.float().nan_to_num().tolist())))


def _next_token_table(speaker: Speaker, ids: Tensor) -> Heatmap:
    logits = next_logits(speaker.model, ids[:, None], speaker.tokenizer.start)
    title = "bigram table" if isinstance(speaker.model, Bigram) else "what follows each first token"
    return _heatmap(speaker, title, ids, logits.softmax(-1)[:, ids])


def _attention(speaker: Speaker, tokens: Tensor) -> Iterator[Heatmap]:
    weights: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in (module for module in speaker.model.modules() if isinstance(module, Attention)):
            hooks.enter_context(
                layer.softmax.register_forward_hook(lambda _, __, out: weights.append(out[0]))
            )
        speaker.model(tokens)
    for block, heads in enumerate(weights, 1):
        for head, values in enumerate(heads, 1):
            yield _heatmap(speaker, f"attention, block {block} head {head}", tokens[0], values)


def _layer_health(trainer: Trainer) -> Iterator[LayerHealth]:
    """Tries the coming step on copies of the weights; a finished run repeats its last one.

    The next real step clears the gradients.
    """
    train = trainer.settings
    trainer.objective.train()
    trainer.gradient(min(trainer.step, train.steps - 1))
    matrices = {name: weight for name, weight in trainer.optimizer.parameters.items() if weight.dim() > 1}
    gradients = {name: _rms(weight.grad) for name, weight in matrices.items() if weight.grad is not None}
    trainer.clip()
    for name, gradient in gradients.items():
        # Taken at the full rate and scaled down, since a tiny update would be lost in rounding.
        update = _rms(trainer.optimizer.preview(name, train, train.lr)) * lr_share(train, trainer.step)
        size = _rms(matrices[name])
        layer = name.removeprefix("model.").removesuffix(".weight").replace(".layer.", ".")
        yield LayerHealth(layer, gradient, update / size if size else math.inf)


def _rms(values: Tensor) -> float:
    return float(values.detach().square().mean().sqrt().nan_to_num())
