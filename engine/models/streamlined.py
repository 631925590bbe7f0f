"""A model without the overhead of nn.Module, for sampling, where that costs more than the arithmetic."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from engine.models.base import SequenceModel
from engine.models.kernels import linear

Module = TypeVar("Module", bound=nn.Module)


def streamlined(module: Module) -> Module:
    """A twin that shares the weights and runs the same `forward`, always as if after `eval()`.

    Its layers and weights are plain attributes, and calling it looks for no hooks.
    """
    is_ours = not type(module).__module__.startswith("transformers.")  # theirs rely on all of nn.Module
    if module._forward_hooks or module._forward_pre_hooks or not is_ours:
        return module
    twin: Module = object.__new__(_called_directly(type(module)))  # type: ignore[arg-type]
    layers = {name: layer if layer is None else streamlined(layer) for name, layer in module._modules.items()}
    vars(twin).update(vars(module), _modules=layers, training=False)
    vars(twin).update(layers | module._parameters)
    if isinstance(module, SequenceModel):
        vars(twin)["logits"] = partial(_with_our_linear, module.logits)
    return twin


def without_onednn() -> AbstractContextManager[None]:
    """Its GELU takes longer to set up than torch's own takes on one token."""
    others: dict[str, Any] = dict.fromkeys(("deterministic", "allow_tf32", "fp32_precision"))
    return torch.backends.mkldnn.flags(enabled=False, **others)


@cache
def _called_directly(kind: type[nn.Module]) -> type[Any]:
    forward = _linear if kind is nn.Linear else kind.forward
    return type(kind.__name__, (kind,), {"__call__": forward})


def _linear(layer: nn.Linear, x: Tensor) -> Tensor:
    return linear(x, layer.weight, layer.bias)


def _with_our_linear(logits: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """A tied output is no layer, but calls F.linear."""
    with _OurLinear():
        return logits(states)


class _OurLinear(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (linear if func is F.linear else func)(*args, **(kwargs or {}))
