"""An embedding with sparse gradients trains and resumes like any other."""

from pathlib import Path

import torch

import nplm_tui

CODE = """
from torch import nn


class Net(nn.Module):
    def __init__(self, vocab_size, block_size):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, vocab_size, sparse={sparse})

    def forward(self, tokens):
        return self.embedding(tokens)
"""


def trained(sparse):
    Path("net.py").write_text(CODE.format(sparse=sparse))
    Path("items.txt").write_text("".join(f"item{number}\n" for number in range(100)))
    settings = {"model.type": "net.py:Net", "data.source": "items.txt", "train.steps": 4}
    return nplm_tui.train("gru", settings, progress=False).resume({"train.steps": 8}).model


def test_it_learns_what_a_dense_one_learns():
    torch.testing.assert_close(trained(sparse=True).embedding.weight, trained(sparse=False).embedding.weight)
