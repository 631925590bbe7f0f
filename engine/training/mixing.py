"""A network that trains as ever, and is scored and sampled together with a table of counts."""

from engine.config import Config
from engine.config.root import model_settings
from engine.data.dataset import Dataset
from engine.errors import UserError
from engine.models.base import LanguageModel
from engine.models.build import blank_model
from engine.models.mixture import Mixture, mixed
from engine.models.ngram import NGram
from engine.training.batches import Windows
from engine.training.draws import Indices
from engine.training.language import LanguageObjective, Sums, total
from engine.training.objective import Plan
from engine.training.shortcuts import count_all


class MixtureObjective(LanguageObjective):
    def __init__(self, plan: Plan, model: LanguageModel, dataset: Dataset, is_stored: bool) -> None:
        super().__init__(plan, model, dataset)
        self.counts = blank_counts(self.config, len(self.tokenizer))
        if self.counts.context > model.context:
            raise UserError(
                f"mixture.order can be at most {model.context + 1}: the table sees no more than the network's "
                "context. Lower it, or raise model.block_size."
            )
        if not is_stored:
            windows = Windows(
                dataset.streams["train"], self.tokenizer, self.counts.context, self.runtime.device
            )
            count_all(self.counts.to(self.runtime.device), windows, self.runtime, "mixture.order")

    @property
    def writer(self) -> Mixture:
        return Mixture(self.model, self.counts, self.config.mixture.share, self.tokenizer.start)

    def sums(self, split: str, indices: Indices) -> Sums:
        if split == "train":  # which the table has memorised
            return super().sums(split, indices)
        batch = self.examples(split).batch(indices)
        network, counts = self.writer.nats_of_each(batch.inputs, batch.targets, *batch.packing)
        both = -mixed(-network, -counts, self.config.mixture.share)
        nats = {"nats": both, "network_nats": network, "counts_nats": counts}
        return {"targets": batch.count} | {name: total(each) for name, each in nats.items()}


def blank_counts(config: Config, vocab_size: int) -> NGram:
    settings = model_settings(type="ngram", order=config.mixture.order, discount=config.mixture.discount)
    counts = blank_model(settings, vocab_size)
    assert isinstance(counts, NGram)
    return counts
