"""LoRA (Hu et al. 2021): freeze a trained matrix W, and learn a low-rank update B A beside it.

y = W x + B A x          A: inputs -> r numbers, B: r numbers -> outputs

With r = 8, a layer of 768 x 768 learns 12,288 numbers in place of 589,824. B starts at zero, so training
starts from the base model unchanged. Afterwards the adapter can be merged: W + B A is an ordinary matrix.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from engine.models.base import LanguageModel


class AdaptedLinear(nn.Linear):
    lora_a: nn.Parameter  # (r, inputs)
    lora_b: nn.Parameter  # (outputs, r)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) + F.linear(F.linear(input, self.lora_a), self.lora_b)


class NewRows(nn.Module):
    """A parametrization that trains the rows of newly added tokens, and keeps the other rows frozen."""

    def __init__(self, table: Tensor, frozen: int) -> None:
        super().__init__()
        self.frozen, self.rows = frozen, nn.Parameter(table[frozen:].detach().clone())

    def forward(self, table: Tensor) -> Tensor:
        return torch.cat([table[: self.frozen], self.rows])


def add_adapters(model: LanguageModel, rank: int, old_tokens: int) -> None:
    """Freeze the model, and give each linear layer of its body an adapter. New tokens stay trainable."""
    parts = model.requires_grad_(False).parts()
    for layer in [each for part in parts.body for each in part.modules() if type(each) is nn.Linear]:
        layer.__class__ = AdaptedLinear
        layer.lora_a = nn.Parameter(torch.randn(rank, layer.in_features) / layer.in_features**0.5)
        layer.lora_b = nn.Parameter(torch.zeros(layer.out_features, rank))
    for table in filter(None, (parts.embedding, *parts.outputs)):
        for name, values in list(table.named_parameters(recurse=False)):
            if len(values) > old_tokens:
                parametrize.register_parametrization(table, name, NewRows(values, old_tokens))


@torch.no_grad()
def merge_adapters(model: LanguageModel) -> None:
    """Fold the adapters into the weights. The result is a plain model that computes the same function."""
    for layer in list(model.modules()):
        if isinstance(layer, AdaptedLinear):
            layer.weight.addmm_(layer.lora_b, layer.lora_a)
            del layer.lora_a, layer.lora_b
            layer.__class__ = nn.Linear  # type: ignore[assignment]
        elif isinstance(changed := getattr(layer, "parametrizations", None), nn.ModuleDict):
            for name in list(changed):
                parametrize.remove_parametrizations(layer, name)
    model.requires_grad_(True)


def base_names(model: nn.Module, prefix: str) -> set[str]:
    """Return the names of the base model's weights, which are all those that are not part of an adapter."""
    adapters = ("lora_a", "lora_b", ".rows")
    return {name for name, _ in model.named_parameters(prefix) if not name.endswith(adapters)}
