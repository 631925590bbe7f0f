"""Users' models, as they might write them."""

from pathlib import Path

from tests.helpers import tiny, write_preset

CONVOLUTION = """\
import torch
from torch import nn
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(
        self,
        vocab_size,
        block_size,
        width=16,  # Channels.
        kernel=3,
    ):
        super().__init__()
        self.kernel = kernel
        self.embedding = nn.Embedding(vocab_size, width)
        self.conv = nn.Conv1d(width, width, kernel)
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(width, vocab_size)

    def forward(self, tokens):
        x = self.embedding(tokens).transpose(1, 2)
        x = F.pad(x, (self.kernel - 1, 0))
        x = self.dropout(self.conv(x).tanh()).transpose(1, 2)
        return self.output(x)
"""
WITH_A_GRU = (
    *("self.dropout =", "self.gru = nn.GRU(width, width, batch_first=True)\n        self.dropout ="),
    *("self.output(x)", "self.output(self.gru(x)[0])"),
)
EXPERTS = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, vocab_size, block_size, width=16, experts=4):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.router = nn.Linear(width, experts)
        self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(experts))
        self.output = nn.Linear(width, vocab_size)

    def forward(self, tokens):
        x = self.embedding(tokens).flatten(0, 1)
        weights, chosen = self.router(x).softmax(-1).max(-1)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            (rows,) = (chosen == number).nonzero(as_tuple=True)
            if len(rows):
                y = y.index_add(0, rows, expert(x[rows]) * weights[rows, None])
        return self.output(x + y).unflatten(0, tokens.shape)
"""
# Importing it leaves a file behind.
TELLTALE = CONVOLUTION + '\n\nopen("it-ran", "w").close()\n'
USE_IT = ("--set", "model.type=mine.py:Net")


def write_model(*edits: str, code: str = CONVOLUTION) -> Path:
    """`edits` are a text and its replacement, any number of times."""
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in code
        code = code.replace(old, new)
    Path("mine.py").write_text(code, "utf-8")
    return Path("mine.py")


def preset(**train) -> str:
    return write_preset(tiny(values={"model.block_size": 8}, **{"optimizer": "adamw", "lr": 0.02} | train))
