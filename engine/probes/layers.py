"""Measure each layer's activations and gradients, as in the third lecture of makemore."""

import copy
import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config.train import lr_share
from engine.experiment.monitoring import layer_name
from engine.factory import floats_per_token, parameter_count
from engine.models.base import ViewKind, keeping_buffers
from engine.pictures import Histogram, LayerHealth, LayerOutput
from engine.tasks.base import Task
from engine.tasks.batches import Batch, Sequences, Windows
from engine.training.loop import Trainer

BINS = 48
MOST_BINNED = 65_536  # A histogram of more values than this looks no different.
MOST_PREDICTIONS, FEWEST_PREDICTIONS, LONGEST_SEQUENCE = 512, 32, 64
MOST_WORK, MOST_FLOATS = 2e8, 2e7  # limits on multiply-adds and activations in the measured pass
SATURATED = 0.99  # A tanh is saturated beyond this absolute value. A sigmoid is first rescaled to match.


def layer_outputs(task: Task) -> Iterator[LayerOutput]:
    """Measure each layer's output on validation text, in training mode so that batch norm acts as usual."""
    model, batch = task.model, _some_batch(task)
    views = [view for view in model.views() if view.kind != "attention"]
    seen: list[list[Tensor]] = [[] for _ in views]

    def keep(
        outputs: list[Tensor], layer: nn.Module, given: object, output: Tensor | tuple[Tensor, ...]
    ) -> object:
        """Record a layer's output, and pass on a clone, because the next layer may change it in place."""
        outputs.append(output[0] if isinstance(output, tuple) else output)
        return None if isinstance(output, tuple) else output.clone()

    with ExitStack() as hooks, keeping_buffers(model):
        for view, outputs in zip(views, seen, strict=True):
            for layer in view.layers:
                hooks.enter_context(layer.register_forward_hook(partial(keep, outputs)))
        logits = model.train()(batch.inputs)
        loss = F.cross_entropy(logits.flatten(0, -2).float(), batch.targets.flatten())
        wanted = [output for outputs in (*seen, [logits]) for output in outputs if output.requires_grad]
        found = torch.autograd.grad(loss, wanted, allow_unused=True) if wanted and loss.requires_grad else ()
    gradients = dict(zip(wanted, found, strict=False))

    real = batch.targets >= 0  # This mask is false at padding.
    kinds: list[tuple[str, ViewKind]] = [*((view.title, view.kind) for view in views), ("logits", "values")]
    for (name, kind), outputs in zip(kinds, (*seen, [logits]), strict=True):
        if outputs:  # a user's model may never call the layer
            grads = [grad for output in outputs if (grad := gradients.get(output)) is not None]
            yield _statistics(name, kind, _by_unit(outputs, real), _by_unit(grads, real) if grads else None)


def _some_batch(task: Task) -> Batch:
    model, tokenizer = task.model, copy.copy(task.tokenizer)
    size = max(1, parameter_count(model.settings, len(tokenizer)))
    floats = floats_per_token(model.settings, len(tokenizer), LONGEST_SEQUENCE)
    count = int(np.clip(min(MOST_WORK / size, MOST_FLOATS / floats), FEWEST_PREDICTIONS, MOST_PREDICTIONS))
    stream = task.example_tokens(count + 1).cpu().numpy()
    if tokenizer.boundary is not None:  # A classifier's or chat model's data has its own start token.
        tokenizer.boundary = int(stream[0])
    batcher, context = (
        (Sequences, min(model.context, LONGEST_SEQUENCE)) if model.sequential else (Windows, model.context)
    )
    examples = batcher(stream, tokenizer, context, task.runtime.device)
    return examples.batch(np.arange(max(2, examples.size)) % examples.size)  # batch norm needs two


def _by_unit(outputs: list[Tensor], real: Tensor) -> Tensor:
    """Return an (examples, units) matrix, without padding where that can be identified.

    A recurrent cell has one output for each time step, so those are stacked first.
    """
    outputs = [each.detach().float() for each in outputs if each.shape == outputs[-1].shape]
    if outputs[0].dim() == 2 and len(outputs) % real.shape[1] == 0 and len(outputs[0]) == len(real):
        outputs = [torch.stack(outputs, 1).view(*real.shape, -1, outputs[0].shape[1])]
    kept = [each[real] if each.dim() > 2 and each.shape[:2] == real.shape else each for each in outputs]
    return torch.cat([each.reshape(-1, each.shape[-1]) for each in kept])


def _statistics(name: str, kind: ViewKind, values: Tensor, grads: Tensor | None) -> LayerOutput:
    histograms = histogram(values), None if grads is None else histogram(grads)
    if kind == "values":
        return LayerOutput(name, *histograms)
    centred = 2 * values - 1 if kind == "sigmoid" else values
    flat = values <= 0 if kind == "relu" else centred.abs() > SATURATED  # Little gradient passes here.
    share, dead = float(flat.float().mean()), float(flat.all(0).float().mean())
    if kind == "relu":
        return LayerOutput(name, *histograms, active=1 - share, dead=dead)
    return LayerOutput(name, *histograms, saturated=share, dead=dead)


def histogram(values: Tensor) -> Histogram:
    some = values.detach().flatten()[:: values.numel() // MOST_BINNED | 1]
    some = some.float().cpu().nan_to_num(posinf=0, neginf=0).clamp(-1e9, 1e9).double()
    counts, edges = some.histogram(BINS)
    spread = float(some.std(correction=0))
    return Histogram(tuple(edges.tolist()), tuple(counts.long().tolist()), float(some.mean()), spread)


def layer_health(trainer: Trainer) -> Iterator[LayerHealth]:
    """Measure the next step's gradients and updates, without changing the weights.

    A finished run repeats its last step. The next real step clears the gradients.
    """
    train = trainer.settings
    with keeping_buffers(trainer.task):
        trainer.forward_backward.gradient(min(trainer.step, train.steps - 1), train)
    matrices = trainer.optimizer.matrices
    gradients = {
        name: (_rms(w.grad), histogram(w.grad)) for name, w in matrices.items() if w.grad is not None
    }
    if train.clip:
        nn.utils.clip_grad_norm_(trainer.optimizer.parameters.values(), train.clip)
    for name, (gradient, spread) in gradients.items():
        # A tiny update would be lost to rounding, so compute it at the peak learning rate and then scale it.
        update = _rms(trainer.optimizer.preview(name, train, train.lr)) * lr_share(train, trainer.step)
        size = _rms(matrices[name])
        yield LayerHealth(layer_name(name), gradient, update / size if size else math.inf, spread)


def _rms(values: Tensor) -> float:
    return float(values.detach().square().mean().sqrt().nan_to_num())
