"""Backpropagation through the MLP, written out by hand.

With batches this small, autograd's bookkeeping costs more than the arithmetic. A test holds this to autograd.
"""

import torch
from torch import Tensor

from engine.config import TrainSettings
from engine.models.mlp import MLP
from engine.training.batches import Batch
from engine.training.objective import Objective

tanh_backward = torch.ops.aten.tanh_backward.default


def applies(objective: Objective, train: TrainSettings) -> bool:
    model, runtime = objective.model, objective.runtime
    plain_model = type(model) is MLP and model.direct is None and not model.dropout.p
    plain_sgd = train.optimizer == "sgd" and not (train.clip or train.weight_decay or train.compile)
    plain_runtime = (runtime.device, runtime.precision) == ("cpu", "fp32")
    return plain_model and plain_sgd and plain_runtime and all(p.requires_grad for p in model.parameters())


@torch.inference_mode()
def sgd_steps(model: MLP, batches: list[Batch], rates: list[float]) -> Tensor:
    """One step per batch; returns each one's loss."""
    table, w1, b1, w2, b2 = (parameter.detach() for parameter in model.parameters())
    size = batches[0].count
    ones, minus_ones = torch.ones(size), torch.full((size, 1), -1.0)
    losses = []
    for batch, rate in zip(batches, rates, strict=True):
        x, h, logits = model.activations(batch.inputs)
        log_probabilities = logits.log_softmax(1)
        losses.append(log_probabilities.gather(1, batch.targets))

        # d(loss)/d(logits) is the prediction minus the truth; the chain rule carries it back.
        d_logits = logits.softmax(1).scatter_add_(1, batch.targets, minus_ones)
        d_hidden = tanh_backward(d_logits.mm(w2), h)
        d_x = d_hidden.mm(w1)

        move = -min(rate / size, 1e38)
        w2.addmm_(d_logits := d_logits.t(), h, alpha=move)
        b2.addmv_(d_logits, ones, alpha=move)
        w1.addmm_(d_hidden := d_hidden.t(), x, alpha=move)
        b1.addmv_(d_hidden, ones, alpha=move)
        table.index_add_(0, batch.inputs.view(-1), d_x.view(-1, table.shape[1]), alpha=move)
    return -torch.stack(losses).mean(1)
