"""What a config's data looks like, before any training."""

from engine.config import Config
from engine.data.corpus import load_corpus
from engine.data.dataset import tokenize
from engine.data.labelled import load_labelled
from engine.data.summary import DataSummary, summarize, summarize_labelled
from engine.data.tokenizers import fit_tokenizer


def describe_data(config: Config) -> DataSummary:
    if config.data.kind == "labelled":
        table = load_labelled(config.data)
        texts = {split: [text for row in rows for text in row.texts] for split, rows in table.splits.items()}
        return summarize_labelled(table, len(fit_tokenizer(config.data, texts)))
    corpus = load_corpus(config.data)
    dataset = tokenize(corpus, fit_tokenizer(config.data, corpus.splits))
    return summarize(corpus, dataset, config.model.context)
