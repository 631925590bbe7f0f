"""Backpropagation through the MLP, written out in NumPy.

With batches this small, autograd's bookkeeping costs more than the arithmetic. Training compares this with
autograd before it relies on it, since mlp.py is there to be edited.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.models.base import LanguageModel
from engine.models.mlp import MLP

Floats = NDArray[np.float32]
SgdSteps = Callable[[Tensor, Tensor, list[float]], Tensor]


def hand_written_sgd(model: LanguageModel) -> SgdSteps | None:
    if type(model) is not MLP or model.settings.direct or model.settings.dropout:
        return None
    is_classic = (model.settings.layers, model.settings.norm, model.settings.activation) == (
        1,
        "none",
        "tanh",
    )
    return partial(sgd_steps, model) if is_classic else None


def sgd_steps(model: MLP, contexts: Tensor, next_tokens: Tensor, lrs: list[float]) -> Tensor:
    """(steps, B, T) and (steps, B) -> the loss of each step, (steps, 1)"""
    layers = model.hidden.weight.T, model.hidden.bias, model.output.weight.T, model.output.bias
    # The layers' weights are copied into one array, so that one subtraction updates them all.
    shared = [weight.detach().numpy() for weight in (model.embedding.weight, *layers)]
    weights = np.concatenate([weight.ravel() for weight in shared[1:]])
    gradients = np.empty_like(weights)
    table = shared[0]
    H, d, U, b = _views(weights, shared[1:])
    d_H, d_d, d_U, d_b = _views(gradients, shared[1:])

    inputs, targets = contexts.numpy(), next_tokens.numpy()
    steps, size = targets.shape
    vocabulary, width = table.shape
    right = targets + np.arange(size) * vocabulary  # where each target is among a step's logits
    cells = (inputs[..., None] * width + np.arange(width)).reshape(steps, -1)  # each x's place in the table
    ones, across = np.ones(size, np.float32), np.ones(vocabulary, np.float32)
    right_logits, totals = np.empty((2, steps, size), np.float32)
    flat_table = table.reshape(-1)

    with _blas().limit(limits=1), np.errstate(all="ignore"):  # the caller notices divergence
        for step, lr in enumerate(np.array(lrs, np.float32) / np.float32(size)):
            x = flat_table.take(cells[step]).reshape(size, -1)
            h = np.tanh(x @ H + d)
            logits = h @ U + b
            logits -= logits.max(1, keepdims=True)
            right_logits[step] = logits.take(right[step])
            odds = np.exp(logits, out=logits)
            total = np.dot(odds, across, out=totals[step])

            # d(loss)/d(logits) is the prediction minus the truth, here already scaled by the rate.
            d_logits = np.multiply(odds, (lr / total)[:, None], out=odds)
            d_logits.reshape(-1)[right[step]] -= lr
            np.dot(h.T, d_logits, out=d_U)
            np.dot(ones, d_logits, out=d_b)
            d_hidden = d_logits.dot(U.T)
            d_hidden *= np.subtract(1, np.square(h, out=h), out=h)  # the slope of tanh
            np.dot(x.T, d_hidden, out=d_H)
            np.dot(ones, d_hidden, out=d_d)
            np.subtract.at(flat_table, cells[step], d_hidden.dot(H.T).reshape(-1))
            weights -= gradients
        losses = (np.log(totals) - right_logits).mean(1, keepdims=True)

    for target, trained in zip(shared[1:], (H, d, U, b), strict=True):
        target[...] = trained
    return torch.from_numpy(losses)


def _views(flat: Floats, like: list[Floats]) -> list[Floats]:
    parts = np.split(flat, np.cumsum([each.size for each in like])[:-1])
    return [part.reshape(each.shape) for part, each in zip(parts, like, strict=True)]


@cache
def _blas() -> Any:
    """NumPy's threads only slow products this small."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")
