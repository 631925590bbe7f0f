"""Small layers that several models share."""

from collections.abc import Callable

from torch import Tensor, nn

from engine.models.base import View, ViewKind

FUNCTIONS: dict[str, Callable[[], nn.Module]] = {
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "none": nn.Identity,  # Without a nonlinearity, a stack of linear layers is equivalent to a single one.
}
VIEW_KINDS: dict[str, ViewKind] = {"tanh": "tanh", "sigmoid": "sigmoid", "relu": "relu", "gelu": "relu"}


class Activation(nn.Module):
    """The steps that follow a linear layer: a norm, a nonlinearity, and dropout."""

    def __init__(self, norm: nn.Module, function: str, dropout: float) -> None:
        super().__init__()
        self.norm = norm
        self.function = FUNCTIONS[function]()
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.function(self.norm(x)))


def norm_layer(kind: str, width: int, momentum: float) -> nn.Module:
    """Build a batch norm or a layer norm. Both compute gain * (x - mean) / std + shift.

    Layer norm takes the statistics over one example's units, and batch norm over the batch, for each unit.
    For evaluation, batch norm keeps running statistics, which each training batch updates by `momentum`.
    """
    if kind == "batch":
        return BatchNorm(width, momentum=momentum)
    return nn.LayerNorm(width) if kind == "layer" else nn.Identity()


class BatchNorm(nn.BatchNorm1d):
    """Batch norm for inputs of shape (..., width). Every position counts as one more example."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view_as(input)


def activation_views(model: nn.Module, function: str) -> list[View]:
    layers = [layer.function for layer in model.modules() if isinstance(layer, Activation)]
    names = [f"layer {n}" for n in range(len(layers))] if len(layers) > 1 else ["hidden"]
    after = "" if function == "none" else f" {function}"
    kind = VIEW_KINDS.get(function, "values")
    return [View(name + after, [layer], kind) for name, layer in zip(names, layers, strict=True)]


def batch_norms(model: nn.Module) -> list[nn.BatchNorm1d | nn.BatchNorm2d]:
    return [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]


class TiedOutput(nn.Module):
    """An output layer that uses the embedding table as its weights (weight tying).

    The transformers library gives both layers the same parameter, which a checkpoint would store twice.
    """

    def __init__(self, embedding: nn.Embedding, bias: nn.Parameter | None) -> None:
        super().__init__()
        self._embedding = (embedding,)  # The tuple keeps torch from registering the table a second time.
        self.bias = bias

    @property
    def weight(self) -> Tensor:
        return self._embedding[0].weight

    def forward(self, states: Tensor) -> Tensor:
        return nn.functional.linear(states, self.weight, self.bias)
