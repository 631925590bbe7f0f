"""The order and the discount at which counting does best on validation."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from engine.config.mixture import MixtureSettings
from engine.data.dataset import Dataset
from engine.events import Working
from engine.job import Job
from engine.models.mixture import SharedCounts
from engine.tasks.batches import Windows

DISCOUNTS = [step / 20 for step in range(6, 21)]
HIGHEST_ORDER, MOST_TARGETS = 16, 30_000
LEAST_GAIN = 0.003  # as a share of the loss, since each order makes the tables larger


@dataclass(frozen=True, order=True)
class Counting:
    nats: float
    order: int
    discount: float


def best_counting(dataset: Dataset) -> Job[Counting]:
    """Climbs from an order that suits the size of the data, for as long as the loss falls."""
    first = max(2, round(1.5 * math.log(dataset.targets("train"), max(8, len(dataset.tokenizer))) + 0.5))
    best = yield from _at_order(dataset, min(first, HIGHEST_ORDER))
    for direction in (1, -1):
        start = best
        while 1 <= (order := best.order + direction) <= HIGHEST_ORDER:
            other = yield from _at_order(dataset, order)
            if other.nats > best.nats * (1 - LEAST_GAIN * (direction > 0)):
                break
            best = other
        if best is not start:
            break
    return best


def _at_order(dataset: Dataset, order: int) -> Job[Counting]:
    yield Working(f"counting at order {order}")
    model = SharedCounts(MixtureSettings(order=order), len(dataset.tokenizer))
    train, val = (
        Windows(dataset.streams[split], dataset.tokenizer, model.context, "cpu") for split in ("train", "val")
    )
    for ngrams in train.in_order():
        model.count(ngrams[:, :-1], ngrams[:, -1])
    wanted = min(val.size, MOST_TARGETS)
    batch = val.batch(np.arange(wanted) * val.size // wanted)
    with torch.no_grad():
        evidence = model.evidence(batch.inputs, batch.targets[:, 0])
        return min(
            Counting(float(model.nats_given(evidence, each).mean()), order, each) for each in DISCOUNTS
        )
