"""The one layer that fine-tuning adds, and the two losses: L2 for the task, L1 for the language model."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.finetune.sequences import Packed
from engine.finetune.task import Task
from engine.models.base import SequenceModel


class Head(nn.Module):
    """Reads the last layer's state at the extract token."""

    def __init__(self, task: Task, width: int, dropout: float) -> None:
        super().__init__()
        self.task = task
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(width, task.outputs)
        nn.init.normal_(self.linear.weight, std=0.02)
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: Tensor) -> Tensor:
        """(rows, sequences of a row, C) -> (rows, classes or choices), or (rows, 1) for a score"""
        # A row's sequences lose the same features, so that dropout favours no choice.
        features = features.float() * self.dropout(torch.ones_like(features[:, :1], dtype=torch.float32))
        with torch.autocast(features.device.type, enabled=False):
            if self.task.shape == "choice":
                return self.linear(features).squeeze(-1)  # a score for each
            return self.linear(features.sum(1))  # similarity adds up its two orders

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """L2: cross-entropy, or the squared error of a score."""
        if self.task.classes:
            return F.cross_entropy(outputs, targets.long())
        return F.mse_loss(outputs[:, 0], targets)


def extract_features(states: Tensor, batch: Packed) -> Tensor:
    return states.flatten(0, 1)[batch.extracts]  # (rows, sequences of a row, C)


def language_loss(model: SequenceModel, states: Tensor, batch: Packed) -> Tensor:
    """L1. Logits are the largest tensor of a step, so little of the padding gets any."""
    logits = model.logits(states.flatten(0, 1)[batch.predicting])
    return F.cross_entropy(logits.float(), batch.next_tokens.flatten()[batch.predicting])
