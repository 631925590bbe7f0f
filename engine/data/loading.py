"""The data of an experiment, whatever its kind."""

from engine.config import Config
from engine.data.corpus import Corpus, load_corpus
from engine.data.labelled import LabelledCorpus, load_labelled


def load_data(config: Config) -> Corpus | LabelledCorpus:
    return load_labelled(config.data) if config.data.kind == "labelled" else load_corpus(config.data)
