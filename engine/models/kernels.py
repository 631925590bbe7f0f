"""Faster ways to compute the same layers. They are swapped in once a model is built."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.models.gpt import DotProductAttention
from engine.models.positions import Positions

FEW_ROWS, MANY_WEIGHTS = 256, 2**18


def use_fast_kernels(model: nn.Module) -> None:
    faster: dict[type[nn.Module], type[nn.Module]] = {nn.Tanh: SigmoidTanh, nn.Dropout: BitDropout}
    if any(type(layer) is DotProductAttention for layer in model.modules()) and _fused_attention_agrees():
        faster[DotProductAttention] = FusedAttention
    for layer in model.modules():
        layer.__class__ = faster.get(type(layer), type(layer))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear. With few rows, MKL shares a large matrix out badly, so each thread is given its own slice."""
    outputs, inputs = weight.shape
    if outputs * inputs < MANY_WEIGHTS or x.numel() > FEW_ROWS * inputs:
        return F.linear(x, weight, bias)
    threads, on_mkl = torch.get_num_threads(), x.is_cpu and torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    if threads == 1 or outputs % threads or not on_mkl or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    slices = torch.bmm(x.reshape(-1, inputs).expand(threads, -1, -1), weight.view(threads, -1, inputs).mT)
    y = slices.transpose(0, 1).reshape(*x.shape[:-1], outputs)
    return y if bias is None else y + bias


class SigmoidTanh(nn.Tanh):
    """torch.tanh is several times slower than this on some processors."""

    def forward(self, input: Tensor) -> Tensor:
        return 2 * torch.sigmoid(2 * input.float()) - 1


class BitDropout(nn.Dropout):
    """torch's CPU kernel draws a number per element, which can take longer than the layer before it."""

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
    """The same sum in one kernel. On a CPU that is slower, except for the one new token of sampling."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, where: Positions) -> Tensor:
        if q.shape[-2] == 1 and not self.training and torch.is_inference_mode_enabled():
            return F.scaled_dot_product_attention(q, k, v)  # the newest token sees all the others
        if q.is_cuda and self.training:
            mask = None if where.is_plain else where.mask.to(q.dtype)
            return F.scaled_dot_product_attention(q, k, v, mask, self.dropout.p, is_causal=where.is_plain)
        return super().forward(q, k, v, where)


def _fused_attention_agrees() -> bool:
    """The formula in gpt.py is there to be edited, and the kernel would not follow."""
    q, k, v = 3 * torch.randn(3, 1, 2, 5, 4, generator=torch.Generator().manual_seed(0))
    written = DotProductAttention(dropout=0.0)(q, k, v, Positions(torch.zeros(1, 5), None, earlier=0))
    return torch.allclose(written, F.scaled_dot_product_attention(q, k, v, is_causal=True), atol=1e-4)
