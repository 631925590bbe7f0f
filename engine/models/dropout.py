"""Dropout."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Dropout(nn.Module):
    """Zeroes a share `p` of its input while training, and scales the rest up to keep the mean."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        if not x.is_cpu or torch.compiler.is_compiling():
            return F.dropout(x, self.p)
        # torch's CPU kernel draws a number per element, which can take longer than the layer itself.
        # One 64-bit draw here decides four elements.
        bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape)
        kept = draws >= int(self.p * 2**16) - 2**15
        return x * kept.view(torch.uint8).to(x.dtype).div_(1 - self.p)
