"""LoRA (Hu et al. 2021): leave a trained matrix W as it is, and learn a change of low rank beside it.

y = W x + B A x          A: inputs -> r numbers, B: r numbers -> outputs

With r = 8, a layer of 768 x 768 learns 12,288 numbers in place of 589,824. B starts at zero, so training
starts from the base itself. Afterwards W + B A is an ordinary matrix again.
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
    """Tokens that the base never had must be learned, while the other rows of their table stay fixed."""

    def __init__(self, table: Tensor, kept: int) -> None:
        super().__init__()
        self.kept, self.rows = kept, nn.Parameter(table[kept:].detach().clone())

    def forward(self, table: Tensor) -> Tensor:
        return torch.cat([table[: self.kept], self.rows])


def add_adapters(model: LanguageModel, rank: int, old_tokens: int) -> None:
    """Freezes the model, and gives each linear layer of its body an adapter."""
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
    """Makes it a plain model again, which computes the same."""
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
    """Of the weights that are no part of an adapter."""
    return {
        name for name, _ in model.named_parameters(prefix) if not name.endswith(("lora_a", "lora_b", ".rows"))
    }
