"""One GPT, with a switch for each step from the first paper to today.

             gpt1           gpt2              modern
norm         after the sum  before the layer  before the layer
positions    learned        learned           rotary
activation   GELU           GELU              squared ReLU
output       tied           tied              its own, starting at zero
biases       yes            yes               no
also                                          normalised queries and keys, token shift
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config import ModelSettings
from engine.models.attention import Attention, Layout, Rotary, causal_mask
from engine.models.base import LanguageModel, Memory
from engine.models.dropout import Dropout


def squared_relu(x: Tensor) -> Tensor:
    positive = F.relu(x)
    return positive * positive


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu2": squared_relu,
}


class FeedForward(nn.Module):
    """The MLP inside a block. It treats each position alone."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.up = nn.Linear(settings.embedding_dim, settings.hidden_units, settings.switches.bias)
        self.activation = ACTIVATIONS[settings.switches.activation]
        self.out = nn.Linear(settings.hidden_units, settings.embedding_dim, settings.switches.bias)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        output: Tensor = self.out(self.activation(self.up(x)))
        return output


class TokenShift(nn.Module):
    """Adds a learned share of the previous position, which attention would need many steps to find."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.full((width,), 0.5))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        previous = x.roll(1, 1)  # (B, T, C)
        if layout.memory is not None:
            previous[:, 0] = layout.memory.get(self, 0)
            layout.memory[self] = x[:, -1]
        has_previous = (layout.positions > 0).unsqueeze(-1)
        return torch.addcmul(x, previous, self.share * has_previous)


class Residual(nn.Module):
    """x + layer(x), normalised before the layer or after the sum."""

    def __init__(self, layer: nn.Module, settings: ModelSettings) -> None:
        super().__init__()
        width, switches = settings.embedding_dim, settings.switches
        self.norm_first = switches.norm == "pre"
        self.norm = nn.LayerNorm(width, bias=switches.bias)
        self.shift = TokenShift(width) if switches.token_shift else None
        self.layer = layer
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        inputs = self.norm(x) if self.norm_first else x
        if self.shift is not None:
            inputs = self.shift(inputs, layout)
        total: Tensor = x + self.dropout(self.layer(inputs, layout))
        return total if self.norm_first else self.norm(total)


class Block(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = Residual(Attention(settings), settings)
        self.mlp = Residual(FeedForward(settings), settings)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        heard: Tensor = self.attention(x, layout)  # positions talk to each other
        thought: Tensor = self.mlp(heard, layout)  # each thinks over what it heard
        return thought


class GPT(LanguageModel):
    sequential = True

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        width, switches = settings.embedding_dim, settings.switches
        learned = switches.positions == "learned"
        self.context = settings.block_size
        self.embedding = nn.Embedding(vocab_size, width)
        self.position = nn.Embedding(self.context, width) if learned else None
        self.rotary = None if learned else Rotary(self.context, width // settings.heads)
        self.dropout = Dropout(settings.dropout)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(width, bias=switches.bias) if switches.norm == "pre" else nn.Identity()
        self.output = None if switches.tie_output else nn.Linear(width, vocab_size, bias=False)
        self._initialise(settings)

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        return self.logits(self.states(tokens, positions))  # (B, T, V)

    def states(self, tokens: Tensor, positions: Tensor | None = None, memory: Memory | None = None) -> Tensor:
        """The last layer at each position: (B, T) -> (B, T, C).

        `positions` restart from 0 where a row holds several short sequences.
        With a `memory`, `tokens` continue the ones that were passed with it before.
        """
        layout = self._layout(tokens, positions, memory)
        x: Tensor = self.embedding(tokens)
        if self.position is not None:
            x = x + self.position(layout.positions)
        x = self.dropout(x)
        for block in self.blocks:
            x = block(x, layout)
        states: Tensor = self.norm(x)
        return states

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, (self.output or self.embedding).weight)

    def _layout(self, tokens: Tensor, positions: Tensor | None, memory: Memory | None) -> Layout:
        earlier = int(memory[self]) if memory else 0
        triangular = positions is None and not earlier
        if positions is None:
            positions = torch.arange(earlier, earlier + tokens.shape[1], device=tokens.device).unsqueeze(0)
        if memory is not None:
            memory[self] = torch.tensor(earlier + tokens.shape[1])
        rotation = self.rotary(positions) if self.rotary else None
        return Layout(positions, causal_mask(positions, earlier), triangular, rotation, memory)

    def _initialise(self, settings: ModelSettings) -> None:
        scheme = settings.switches.block_init
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif parameter.dim() == 2:
                std = 0.02
                if name.endswith(".out.weight") and scheme == "depth":
                    std /= math.sqrt(2 * settings.layers)  # so that the sum of all layers stays the same size
                elif name.endswith((".out.weight", "output.weight")) and scheme == "zero":
                    std = 0  # each block starts by changing nothing
                elif scheme == "zero" and self.output is not None:
                    std = settings.embedding_dim**-0.5 if name.startswith("blocks") else 1
                nn.init.normal_(parameter, std=std)
