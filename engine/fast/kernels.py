"""Faster ways to compute the same layers. They are swapped in once a model is built."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from engine.models.base import SequenceModel
from engine.models.gpt import DotProductAttention
from engine.models.layers import TiedOutput
from engine.models.lora import AdaptedLinear
from engine.models.positions import Positions

FEW_ROWS, MANY_WEIGHTS = 256, 2**18  # `linear` slices only a large matrix, and only for a small input.
Module = TypeVar("Module", bound=nn.Module)


def use_fast_kernels(model: nn.Module) -> None:
    faster: dict[type[nn.Module], type[nn.Module]] = {
        nn.Tanh: SigmoidTanh,
        nn.Dropout: BitDropout,
        AdaptedLinear: SlicedAdaptedLinear,
        TiedOutput: SlicedTiedOutput,
    }
    if any(type(layer) is DotProductAttention for layer in model.modules()) and _fused_attention_agrees():
        faster[DotProductAttention] = FusedAttention
    for layer in model.modules():
        layer.__class__ = faster.get(type(layer), type(layer))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute F.linear. MKL parallelises badly over few rows, so give each thread a slice of the weights."""
    outputs, inputs = weight.shape
    if outputs * inputs < MANY_WEIGHTS or x.numel() > FEW_ROWS * inputs:
        return F.linear(x, weight, bias)
    threads, on_mkl = torch.get_num_threads(), x.is_cpu and torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    if threads == 1 or outputs % threads or not on_mkl or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    slices = torch.bmm(x.reshape(-1, inputs).expand(threads, -1, -1), weight.view(threads, -1, inputs).mT)
    y = slices.transpose(0, 1).reshape(*x.shape[:-1], outputs)
    return y if bias is None else y + bias


class SlicedLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class SlicedAdaptedLinear(AdaptedLinear, SlicedLinear):
    """LoRA's own `forward` still runs. When it calls the frozen layer, `SlicedLinear.forward` runs."""


class SlicedTiedOutput(TiedOutput):
    def forward(self, states: Tensor) -> Tensor:
        return linear(states, self.weight, self.bias)


class SigmoidTanh(nn.Tanh):
    """Computes tanh(x) as 2 sigmoid(2x) - 1, which is several times faster on some processors."""

    def forward(self, input: Tensor) -> Tensor:
        return 2 * torch.sigmoid(2 * input.float()) - 1


class BitDropout(nn.Dropout):
    """Dropout with fewer random draws. On a CPU, torch's can take longer than the layer before it."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        if not input.is_cpu or torch.compiler.is_compiling():
            return super().forward(input)
        # One 64-bit draw decides four elements.
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape)
        kept = draws >= int(self.p * 2**16) - 2**15
        return input * kept.view(torch.uint8).to(input.dtype).div_(1 - self.p)


class FusedAttention(DotProductAttention):
    """Uses torch's fused attention where it is faster: to train on a GPU, and to sample one token."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, positions: Positions) -> Tensor:
        if q.shape[-2] == 1 and not self.training and torch.is_inference_mode_enabled():
            return F.scaled_dot_product_attention(q, k, v)  # The newest token needs no mask.
        if q.is_cuda and self.training:
            mask = None if positions.is_plain else positions.mask.to(q.dtype)
            return F.scaled_dot_product_attention(q, k, v, mask, self.dropout.p, is_causal=positions.is_plain)
        return super().forward(q, k, v, positions)


def _fused_attention_agrees() -> bool:
    """Check that nobody has edited the formula in gpt.py, since the fused kernel would ignore the edit."""
    q, k, v = 3 * torch.randn(3, 1, 2, 5, 4, generator=torch.Generator().manual_seed(0))
    written = DotProductAttention(dropout=0.0)(q, k, v, Positions(torch.zeros(1, 5), None, earlier=0))
    return torch.allclose(written, F.scaled_dot_product_attention(q, k, v, is_causal=True), atol=1e-4)


def inference_copy(module: Module) -> Module:
    """Return a copy for sampling, which shares the weights and runs the same `forward` in evaluation mode.

    nn.Module's overhead costs more than a small model's arithmetic. In the copy, layers and weights are
    plain attributes, and a call looks for no hooks.
    """
    is_ours = not type(module).__module__.startswith("transformers.")  # Their layers need nn.Module.
    if module._forward_hooks or module._forward_pre_hooks or not is_ours:
        return module
    twin: Module = object.__new__(_called_directly(type(module)))  # type: ignore[arg-type]
    layers = {
        name: layer if layer is None else inference_copy(layer) for name, layer in module._modules.items()
    }
    vars(twin).update(vars(module), _modules=layers, training=False)
    vars(twin).update(layers | module._parameters)
    if isinstance(module, SequenceModel):
        vars(twin)["logits"] = partial(_with_our_linear, module.logits)
    return twin


def without_onednn() -> AbstractContextManager[None]:
    """Turn oneDNN off. Setting up its GELU takes longer than torch's own GELU takes on one token."""
    others: dict[str, Any] = dict.fromkeys(("deterministic", "allow_tf32", "fp32_precision"))
    return torch.backends.mkldnn.flags(enabled=False, **others)


@cache
def _called_directly(kind: type[nn.Module]) -> type[Any]:
    forward = SlicedLinear.forward if kind is nn.Linear else kind.forward
    return type(kind.__name__, (kind,), {"__call__": forward})


def _with_our_linear(logits: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """A tied output calls F.linear directly, so that call is redirected to the faster `linear`."""
    with _OurLinear():
        return logits(states)


class _OurLinear(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (linear if func is F.linear else func)(*args, **(kwargs or {}))
