"""A network that trains as ever, and is scored and sampled together with a table of counts."""

import torch

from engine.data.dataset import Dataset
from engine.errors import UserError
from engine.events import Working
from engine.job import Job
from engine.models.base import LanguageModel
from engine.models.mixture import Mixture, SharedCounts, mixed
from engine.training.batches import Windows
from engine.training.draws import Indices
from engine.training.language import LanguageObjective, Sums, total
from engine.training.objective import Plan
from engine.training.shortcuts import count_all

FITTING_TOKENS = 4096


class MixtureObjective(LanguageObjective):
    def __init__(self, plan: Plan, model: LanguageModel, dataset: Dataset, is_stored: bool) -> None:
        super().__init__(plan, model, dataset)
        self.counts = SharedCounts(self.config.mixture, len(self.tokenizer))
        if self.counts.context > model.context:
            raise UserError(
                f"mixture.order can be at most {model.context + 1}: the table sees no more than the "
                "network's context. Lower it, or raise model.block_size."
            )
        if not is_stored:
            windows = Windows(
                dataset.streams["train"], self.tokenizer, self.counts.context, self.runtime.device
            )
            count_all(self.counts.to(self.runtime.device), windows, self.runtime, "mixture.order")

    @property
    def writer(self) -> Mixture:
        return Mixture(self.model, self.counts, self.tokenizer.start)

    def calibrate(self) -> Job[None]:
        if self.config.mixture.share is not None:
            return
        examples, each = self.examples("val"), []
        for indices in self.spread_over("val", FITTING_TOKENS):
            yield Working("fitting the mixture")
            batch = examples.batch(indices)
            with self.scoring():
                each.append(self.writer.nats_of_each(batch.inputs, batch.targets, *batch.packing))
        network, counts = map(torch.cat, zip(*each, strict=True))
        self.counts.fit_share(-network, -counts)

    def metrics(self, split: str, totals: Sums) -> dict[str, float]:
        share = {} if split == "train" else {"counts_share": float(self.counts.share)}
        return super().metrics(split, totals) | share

    def sums(self, split: str, indices: Indices) -> Sums:
        if split == "train":  # which the table has memorised
            return super().sums(split, indices)
        batch = self.examples(split).batch(indices)
        network, counts = self.writer.nats_of_each(batch.inputs, batch.targets, *batch.packing)
        both = -mixed(-network, -counts, self.counts.share)
        nats = {"nats": both, "network_nats": network, "counts_nats": counts}
        return {"targets": batch.count} | {name: total(each) for name, each in nats.items()}
