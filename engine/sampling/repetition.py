"""A repetition penalty that suits characters as well as words.

The usual one marks down every token that has occurred, which for characters is all of them. This one
divides a token's odds by `penalty ** n`, where n is the length of the earlier passage that it would repeat.
A word or a letter that comes again costs little, and a loop costs more with every token.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

REMEMBERED = 1024  # tokens


class Repetition:
    def __init__(self, penalty: float, prompts: Tensor) -> None:
        self._cost = math.log(penalty)
        self._tokens = prompts[:, :0].cpu()  # (B, T)
        # For each place: how many tokens before it equal the text's last ones.
        self._matched = torch.zeros_like(self._tokens)
        for tokens in prompts[:, -REMEMBERED:].cpu().unbind(1):
            self.append(tokens)

    def penalised(self, logits: Tensor) -> Tensor:
        """(B, V) -> (B, V)"""
        if not self._cost:
            return logits
        lengths = torch.zeros(logits.shape, dtype=torch.int64)
        lengths.scatter_reduce_(1, self._tokens, self._matched + 1, "amax")
        return logits.float().cpu() - self._cost * lengths

    def append(self, tokens: Tensor) -> None:
        """(B,)"""
        if self._cost:
            longer = (self._matched + 1) * (self._tokens == tokens[:, None])
            self._matched = F.pad(longer, (1, 0))[:, -REMEMBERED:]  # each match moves on by one place
            self._tokens = torch.cat([self._tokens, tokens[:, None]], 1)[:, -REMEMBERED:]
