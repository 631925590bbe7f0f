"""Backpropagation through the MLP and the WaveNet, written out in NumPy.

With batches this small, autograd's bookkeeping costs more than the arithmetic. agreement.py decides whether
this file may be used, since a user may have edited the loop or the models.

A layer's `backward` takes d(loss)/d(output), stores its weights' gradients, and returns d(loss)/d(input).
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from engine.models.base import LanguageModel
from engine.models.mlp import MLP
from engine.models.wavenet import WaveNet

Floats = NDArray[np.float32]
SgdSteps = Callable[[Tensor, Tensor, list[float]], Tensor]


class Weights:
    """The layers' weights, copied into one array, so that one subtraction updates them all."""

    def __init__(self, parameters: list[Tensor]) -> None:
        # A matrix is kept as (inputs, outputs), which multiplies faster.
        self._originals = {each: each.detach().numpy().T for each in parameters}
        self._values = np.concatenate([each.ravel() for each in self._originals.values()])
        self._gradients = np.empty_like(self._values)
        self._ends = dict(zip(parameters, np.cumsum([each.numel() for each in parameters]), strict=True))

    def with_gradient(self, parameter: Tensor) -> tuple[Floats, Floats]:
        end, shape = self._ends[parameter], parameter.shape[::-1]
        own = slice(end - parameter.numel(), end)
        return self._values[own].reshape(shape), self._gradients[own].reshape(shape)

    def descend(self) -> None:  # The gradients already include the learning rate.
        self._values -= self._gradients

    def copy_back(self) -> None:
        for parameter, original in self._originals.items():
            original[...] = self.with_gradient(parameter)[0]


class Layer(Protocol):
    def forward(self, x: Floats) -> Floats: ...

    def backward(self, d_y: Floats) -> Floats: ...


class Linear:
    """y = x W + b. If W has more rows than x has columns, neighbouring rows of x are concatenated first."""

    def __init__(self, layer: nn.Linear, weights: Weights) -> None:
        self.W, self.d_W = weights.with_gradient(layer.weight)
        self.b, self.d_b = (None, None) if layer.bias is None else weights.with_gradient(layer.bias)

    def forward(self, x: Floats) -> Floats:
        self.shape, self.x = x.shape, x.reshape(-1, len(self.W))
        y: Floats = self.x.dot(self.W)
        if self.b is not None:
            y += self.b
        return y

    def backward(self, d_y: Floats) -> Floats:
        np.dot(self.x.T, d_y, out=self.d_W)
        if self.d_b is not None:
            np.dot(ones(len(d_y)), d_y, out=self.d_b)
        return d_y.dot(self.W.T).reshape(self.shape)


class Tanh:
    def __init__(self, layer: nn.Tanh, weights: Weights) -> None:
        """Tanh has no weights, but every layer is built with the same arguments."""

    def forward(self, x: Floats) -> Floats:
        self.y = np.tanh(x, out=x)
        return self.y

    def backward(self, d_y: Floats) -> Floats:
        d_y *= np.subtract(1, np.square(self.y, out=self.y), out=self.y)  # the slope is 1 - y^2
        return d_y


class BatchNorm:
    """y = gain * (x - mean) / deviation + shift, where the mean and the deviation are over the batch."""

    def __init__(self, layer: nn.BatchNorm1d, weights: Weights) -> None:
        self.gain, self.d_gain = weights.with_gradient(layer.weight)
        self.shift, self.d_shift = weights.with_gradient(layer.bias)
        self.running_mean, self.running_variance, self.batches = (each.numpy() for each in layer.buffers())
        self.momentum, self.eps = layer.momentum or 0.0, layer.eps

    def forward(self, x: Floats) -> Floats:
        n = len(x)
        mean = ones(n).dot(x) / n
        x -= mean
        variance = ones(n).dot(x * x) / n
        self.running_mean += self.momentum * (mean - self.running_mean)
        self.running_variance += self.momentum * (variance * (n / (n - 1)) - self.running_variance)
        self.batches += 1
        self.deviation = np.sqrt(variance + self.eps)
        self.normal = np.divide(x, self.deviation, out=x)
        return self.normal * self.gain + self.shift

    def backward(self, d_y: Floats) -> Floats:
        n = len(d_y)
        np.dot(ones(n), d_y, out=self.d_shift)
        np.dot(ones(n), d_y * self.normal, out=self.d_gain)
        d_y -= self.d_shift / n  # Each x also affects the batch's mean.
        d_y -= self.normal * (self.d_gain / n)  # Each x also affects the standard deviation.
        d_y *= self.gain / self.deviation
        return d_y


NUMPY_LAYERS: dict[type, Callable[[Any, Weights], Layer]] = {
    nn.Linear: Linear,
    nn.Tanh: Tanh,
    nn.BatchNorm1d: BatchNorm,
}


def hand_written_sgd(model: LanguageModel) -> SgdSteps | None:
    """Return the model's NumPy step, or None. The step runs the layers in the order of their creation."""
    if not isinstance(model, MLP | WaveNet) or model.settings.dropout:
        return None
    return partial(sgd_steps, model) if model.settings.activation == "tanh" else None


def sgd_steps(model: MLP | WaveNet, contexts: Tensor, next_tokens: Tensor, lrs: list[float]) -> Tensor:
    """Train on contexts of (steps, B, T) and targets of (steps, B). Return the losses, as (steps, 1)."""
    weights = Weights([each for each in model.parameters() if each is not model.embedding.weight])
    layers = [
        numpy_layer(layer, weights)
        for layer in model.modules()
        for kind, numpy_layer in NUMPY_LAYERS.items()
        if isinstance(layer, kind)
    ]
    inputs, targets = contexts.numpy(), next_tokens.numpy()
    steps, size = targets.shape
    vocabulary, width = model.embedding.weight.shape
    table = model.embedding.weight.detach().numpy().reshape(-1)
    cells = (inputs[..., None] * width + np.arange(width)).reshape(steps, -1)  # Index the flat table.
    target_cells = targets + np.arange(size) * vocabulary  # These index a step's flat logits.
    target_logits, totals = np.empty((2, steps, size), np.float32)

    with _blas().limit(limits=1), np.errstate(all="ignore"):  # The caller notices any divergence.
        for step, lr in enumerate(np.array(lrs, np.float32) / np.float32(size)):
            x = table.take(cells[step])
            for layer in layers:
                x = layer.forward(x)
            logits = np.subtract(x, x.max(1, keepdims=True), out=x)
            target_logits[step] = logits.take(target_cells[step])
            odds = np.exp(logits, out=logits)
            total = np.dot(odds, ones(vocabulary), out=totals[step])

            # d(loss)/d(logits) is softmax(logits) - one_hot(target), here times the learning rate.
            d_x = np.multiply(odds, (lr / total)[:, None], out=odds)
            d_x.reshape(-1)[target_cells[step]] -= lr
            for layer in reversed(layers):
                d_x = layer.backward(d_x)
            np.subtract.at(table, cells[step], d_x)
            weights.descend()
        losses = (np.log(totals) - target_logits).mean(1, keepdims=True)

    weights.copy_back()
    return torch.from_numpy(losses)


@cache
def ones(n: int) -> Floats:
    """A dot product with ones is a sum, and is quicker than NumPy's own sum."""
    return np.ones(n, np.float32)


@cache
def _blas() -> Any:
    """Return a controller to limit NumPy's threads, since threads only slow down such small products."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")
