"""Next-token prediction by a network that is scored together with an n-gram model."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from engine.data.dataset import Dataset
from engine.data.tokens.base import Tokenizer, Tokens
from engine.errors import UserError
from engine.events import Working
from engine.job import Job
from engine.models.base import LanguageModel
from engine.models.counts import Trigram
from engine.models.mixture import Mixture, MixtureNGram, mixed
from engine.runs.checkpoint import Checkpoint
from engine.runtime.plan import Plan
from engine.tasks.batch_sampler import Indices
from engine.tasks.batches import Windows
from engine.tasks.next_token import NextToken, Sums, total

FITTING_TOKENS = 4096  # The mixing weight is fitted on this many validation tokens.
TRIGRAM_FITTING_TOKENS = 250_000  # The trigram's interpolation weights are fitted on this many.


class NextTokenWithCounts(NextToken):
    """The network trains alone. It is scored and sampled in a mixture with an n-gram table."""

    def __init__(self, plan: Plan, model: LanguageModel, dataset: Dataset) -> None:
        super().__init__(plan, model, dataset)
        self.counts = MixtureNGram(self.config.mixture, len(self.tokenizer))
        if self.counts.context > model.context:
            raise UserError(
                f"mixture.order can be at most {model.context + 1}: the table sees no more than the "
                "network's context. Lower it, or raise model.block_size."
            )

    def start(self) -> None:
        windows = Windows(
            self.dataset.streams["train"], self.tokenizer, self.counts.context, self.runtime.device
        )
        windows.count_into(self.counts, self.runtime, "mixture.order")

    @property
    def sampling_model(self) -> Mixture:
        return Mixture(self.model, self.counts, self.tokenizer.start)

    @classmethod
    def stored_sampling_model(
        cls, model: LanguageModel, tokenizer: Tokenizer, checkpoint: Checkpoint
    ) -> Mixture:
        counts = MixtureNGram(checkpoint.header.config.mixture, len(tokenizer))
        checkpoint.load_into(counts, "counts.")
        return Mixture(model, counts.to(next(model.parameters()).device), tokenizer.start)

    def calibrate(self) -> Job[None]:
        if self.config.mixture.share is not None:  # The user has set the n-gram model's mixing weight.
            return
        examples, each = self.examples("val"), []
        for indices in self.spread_over("val", FITTING_TOKENS):
            yield Working("fitting the mixture")
            batch = examples.batch(indices)
            with self.scoring():
                each.append(self.sampling_model.nats_of_each(batch.inputs, batch.targets, *batch.packing))
        network, counts = map(torch.cat, zip(*each, strict=True))
        self.counts.fit_share(-network, -counts)

    def metrics(self, split: str, totals: Sums) -> dict[str, float]:
        share = {} if split == "train" else {"counts_share": float(self.counts.share)}
        return super().metrics(split, totals) | share

    def sums(self, split: str, indices: Indices) -> Sums:
        if split == "train":  # The table has memorised the training split, so score only the network.
            return super().sums(split, indices)
        batch = self.examples(split).batch(indices)
        network, counts = self.sampling_model.nats_of_each(batch.inputs, batch.targets, *batch.packing)
        both = -mixed(-network, -counts, self.counts.share)
        nats = {"nats": both, "network_nats": network, "counts_nats": counts}
        return {"targets": batch.count} | {name: total(each) for name, each in nats.items()}


class NextWord(NextToken):
    """As in Bengio et al. 2003, a word model is compared with a trigram, and with a 50/50 mix of the two."""

    @cached_property
    def _trigram(self) -> dict[str, NDArray[np.float64]]:
        """The trigram's probability of each held-out target. It has memorised the training targets."""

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
        # `indices` can index the trigram's targets only if each example has one target, as in an MLP.
        if self.model.sequential or split not in self._trigram:
            return super().sums(split, indices)
        batch = self.examples(split).batch(indices)
        own = self.model.nats(batch.inputs, batch.targets)
        network, trigram = -own.cpu().double().numpy(), np.log(self._trigram[split][indices])
        mixture = np.logaddexp(network, trigram) - math.log(2)
        logs = {"nats": network, "trigram_nats": trigram, "mixture_nats": mixture}
        return {"targets": batch.count} | {name: float(-values.sum()) for name, values in logs.items()}
