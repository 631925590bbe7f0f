"""The data of an experiment, whatever its kind."""

from engine.config import Config
from engine.data.corpus import Corpus, load_corpus
from engine.data.labelled import LabelledCorpus, load_labelled
from engine.data.sources import Manifest

Data = Corpus | LabelledCorpus


def load_data(config: Config, manifest: Manifest | None = None) -> Data:
    if config.data.kind == "labelled":
        return load_labelled(config.data, config.finetune, manifest)
    return load_corpus(config.data, manifest)


def texts_of(data: Data) -> dict[str, list[str]]:
    """What a model reads in each split, labels aside."""
    if isinstance(data, Corpus):
        return data.splits
    return {split: [" ".join(row.texts + row.choices) for row in rows] for split, rows in data.splits.items()}
