"""Small layers that several models share."""

from collections.abc import Callable

from torch import Tensor, nn

from engine.models.base import View, ViewKind

FUNCTIONS: dict[str, Callable[[], nn.Module]] = {
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "none": nn.Identity,  # then any stack of linear layers is no more than one linear layer
}
WHAT_TO_LOOK_FOR: dict[str, ViewKind] = {"tanh": "tanh", "sigmoid": "sigmoid", "relu": "relu", "gelu": "relu"}


class Activation(nn.Module):
    """What follows a linear layer: a norm, a function that bends, and dropout."""

    def __init__(self, norm: nn.Module, function: str, dropout: float) -> None:
        super().__init__()
        self.norm = norm
        self.function = FUNCTIONS[function]()
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.function(self.norm(x)))


def norm_layer(kind: str, width: int, momentum: float) -> nn.Module:
    """Either norm gives gain * (x - mean) / deviation + shift. They differ in what the mean is over.

    Layer norm: over one example's units. Batch norm: over the batch, for each unit. Outside training there
    is no batch, so it keeps running statistics, which each batch moves by `momentum` towards its own.
    """
    if kind == "batch":
        return BatchNorm(width, momentum=momentum)
    return nn.LayerNorm(width) if kind == "layer" else nn.Identity()


class BatchNorm(nn.BatchNorm1d):
    """For (..., width), where every position counts as one more example."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view_as(input)


def activation_views(model: nn.Module, function: str) -> list[View]:
    """One for each hidden layer."""
    layers = [layer.function for layer in model.modules() if isinstance(layer, Activation)]
    names = [f"layer {n}" for n in range(len(layers))] if len(layers) > 1 else ["hidden"]
    after = "" if function == "none" else f" {function}"
    kind = WHAT_TO_LOOK_FOR.get(function, "values")
    return [View(name + after, [layer], kind) for name, layer in zip(names, layers, strict=True)]


def batch_norms(model: nn.Module) -> list[nn.BatchNorm1d | nn.BatchNorm2d]:
    return [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]


class TiedOutput(nn.Module):
    """An output layer that reads the embedding table.

    transformers gives both layers the same parameter, which a checkpoint would then store twice.
    """

    def __init__(self, embedding: nn.Embedding, bias: nn.Parameter | None) -> None:
        super().__init__()
        self._embedding = (embedding,)  # in a tuple, so that torch does not register it a second time
        self.bias = bias

    @property
    def weight(self) -> Tensor:
        return self._embedding[0].weight

    def forward(self, states: Tensor) -> Tensor:
        return nn.functional.linear(states, self.weight, self.bias)
