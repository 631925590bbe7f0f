"""What a config's data looks like, before any training."""

from collections.abc import Generator
from dataclasses import replace

from engine.config import Config
from engine.data.corpus import load_corpus
from engine.data.dataset import tokenize
from engine.data.labelled import load_labelled
from engine.data.marked import MarkedTokenizer
from engine.data.summary import DataSummary, summarize, summarize_labelled
from engine.data.tokenizers import fit_tokenizer
from engine.events import Event, Working


def describe_data(config: Config) -> Generator[Event, None, DataSummary]:
    """A base is needed for its tokenizer and context alone, so none is trained and no weights are fetched."""
    yield Working("reading the data")
    if config.data.kind == "labelled":
        return (yield from _describe_table(config))
    corpus = load_corpus(config.data)
    if config.finetune:
        from engine.finetune.bases import starting_point  # which imports torch

        config, tokenizer, _ = yield from starting_point(config, corpus.splits, weights=False)
    else:
        tokenizer = fit_tokenizer(config.data, corpus.splits)
    return summarize(corpus, tokenize(corpus, tokenizer), config.model.context)


def _describe_table(config: Config) -> Generator[Event, None, DataSummary]:
    from engine.finetune.bases import starting_point
    from engine.finetune.setup import encode_table, table_texts
    from engine.finetune.task import find_task

    table = load_labelled(config.data)
    find_task(config, table.splits)  # refuses what training would
    config, tokenizer, _ = yield from starting_point(config, table_texts(table), weights=False)
    assert isinstance(tokenizer, MarkedTokenizer)
    encoded, notes = yield from encode_table(config, table, tokenizer)
    summary = summarize_labelled(table, len(tokenizer))
    return replace(
        summary,
        notes=[*summary.notes, *notes],
        split_tokens={split: sum(row.tokens for row in rows) for split, rows in encoded.items()},
        truncated=sum(row.truncated for rows in encoded.values() for row in rows),
    )
