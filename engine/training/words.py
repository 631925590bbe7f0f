"""A language model over words, scored beside the interpolated trigram and their even mixture."""

import math
from functools import cached_property

import numpy as np
from torch.nn import functional as F

from engine.data.trigram import Floats, Trigram
from engine.training.draws import Indices
from engine.training.language import LanguageObjective


class WordObjective(LanguageObjective):
    @cached_property
    def _trigram(self) -> dict[str, Floats]:
        """Its probability of each target. Train is left out: the trigram has memorised it."""
        streams = self.dataset.streams
        trigram = Trigram(streams["train"], streams["val"], self.tokenizer)
        return {
            split: trigram.probabilities(streams[split]) for split in ("val", "test") if self.tokens(split)
        }

    def baselines(self) -> dict[str, float]:
        return super().baselines() | {"trigram": float(-np.log(self._trigram["val"]).mean())}

    def losses(self, split: str, indices: Indices) -> tuple[dict[str, float], int]:
        # Only a window model's examples are numbered as the targets are.
        if self.model.sequential or split not in self._trigram:
            return super().losses(split, indices)
        batch = self.examples(split).batch(indices)
        own = F.cross_entropy(self.model(batch.inputs)[:, 0].float(), batch.targets[:, 0], reduction="none")
        network, trigram = -own.cpu().double().numpy(), np.log(self._trigram[split][indices])
        mixture = np.logaddexp(network, trigram) - math.log(2)
        logs = {"": network, "trigram_": trigram, "mixture_": mixture}
        return {prefix: float(-values.mean()) for prefix, values in logs.items()}, batch.count
