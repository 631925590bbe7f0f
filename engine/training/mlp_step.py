"""Backpropagation through the MLP, written out by hand.

With batches this small, autograd's bookkeeping costs more than the arithmetic.
mlp_check.py holds this to autograd before it is used.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.config import TrainSettings
from engine.models.mlp import MLP, layers
from engine.training.batches import Batch
from engine.training.objective import Objective

Floats = NDArray[np.float32]
MOST_PARAMETERS = 500_000  # beyond this the arithmetic dominates, and torch does that on all cores


def applies(objective: Objective, train: TrainSettings) -> bool:
    model, runtime = objective.config.model, objective.runtime
    plain_model = type(objective.model) is MLP and not (model.direct or model.dropout)
    plain_sgd = train.optimizer == "sgd" and not (train.clip or train.weight_decay or train.compile)
    plain_runtime = (runtime.device, runtime.precision) == ("cpu", "fp32")
    small = objective.parameter_count() <= MOST_PARAMETERS and runtime.threads == 1
    return plain_model and plain_sgd and plain_runtime and small and not objective.config.finetune


def sgd_steps(model: MLP, batches: list[Batch], rates: list[float]) -> Tensor:
    """One step per batch; returns each one's loss."""
    # The layers' weights are copied into one array, so that one subtraction updates them all.
    shared = [weight.detach().numpy() for weight in (model.embedding.weight, *model.weights())]
    weights = np.concatenate([weight.ravel() for weight in shared[1:]])
    gradients = np.empty_like(weights)
    table = shared[0]
    H, d, U, b = _views(weights, shared[1:])
    d_H, d_d, d_U, d_b = _views(gradients, shared[1:])

    inputs = torch.stack([batch.inputs for batch in batches]).numpy()
    targets = torch.stack([batch.targets for batch in batches]).numpy()[:, :, 0]
    steps, size = targets.shape
    vocabulary, width = table.shape
    right = targets + np.arange(size) * vocabulary  # where each target is among a step's logits
    cells = (inputs[..., None] * width + np.arange(width)).reshape(steps, -1)  # each x's place in the table
    ones, across = np.ones(size, np.float32), np.ones(vocabulary, np.float32)
    right_logits, totals = np.empty((2, steps, size), np.float32)
    flat_table = table.reshape(-1)

    with _blas().limit(limits=1), np.errstate(all="ignore"):  # the caller notices divergence
        for step, rate in enumerate(np.array(rates, np.float32) / np.float32(size)):
            x = flat_table.take(cells[step]).reshape(size, -1)
            h, logits = layers(x, H, d, U, b, np.tanh)
            logits -= logits.max(1, keepdims=True)
            right_logits[step] = logits.take(right[step])
            odds = np.exp(logits, out=logits)
            total = np.dot(odds, across, out=totals[step])

            # d(loss)/d(logits) is the prediction minus the truth, here already scaled by the rate.
            d_logits = np.multiply(odds, (rate / total)[:, None], out=odds)
            d_logits.reshape(-1)[right[step]] -= rate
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
