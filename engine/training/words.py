"""The objective for words, as in Bengio et al. 2003."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.data.tokens.base import Tokens
from engine.models.trigram import Trigram
from engine.training.batches import Windows
from engine.training.draws import Indices
from engine.training.language import LanguageObjective, Sums

TRIGRAM_FITTING_TOKENS = 250_000


class WordObjective(LanguageObjective):
    """Over words, a model is scored beside the interpolated trigram and their even mixture."""

    @cached_property
    def _trigram(self) -> dict[str, NDArray[np.float64]]:
        """Its probability of each target. Train is left out: the trigram has memorised it."""

        def trigrams(stream: Tokens) -> Iterator[Tensor]:
            return Windows(stream, self.tokenizer, 2, "cpu").in_order()

        streams, trigram = self.dataset.streams, Trigram(len(self.tokenizer))
        for part in trigrams(streams["train"]):
            trigram.count(part)
        trigram.fit_weights(next(trigrams(streams["val"][:TRIGRAM_FITTING_TOKENS])))
        return {
            split: torch.cat([trigram.probabilities(part) for part in trigrams(streams[split])]).numpy()
            for split in ("val", "test")
            if self.tokens(split)
        }

    def baselines(self) -> dict[str, float]:
        return super().baselines() | {"trigram": float(-np.log(self._trigram["val"]).mean())}

    def sums(self, split: str, indices: Indices) -> Sums:
        # Only a window model's examples are numbered as the targets are.
        if self.model.sequential or split not in self._trigram:
            return super().sums(split, indices)
        batch = self.examples(split).batch(indices)
        own = self.model.nats(batch.inputs, batch.targets)
        network, trigram = -own.cpu().double().numpy(), np.log(self._trigram[split][indices])
        mixture = np.logaddexp(network, trigram) - math.log(2)
        logs = {"nats": network, "trigram_nats": trigram, "mixture_nats": mixture}
        return {"targets": batch.count} | {name: float(-values.sum()) for name, values in logs.items()}
