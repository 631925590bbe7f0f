"""Summarises a config's data, before any training."""

from dataclasses import replace

from engine.config import Config
from engine.data.corpus import Corpus
from engine.data.dataset import fitted_to, tokenize
from engine.data.labelled import LabelledCorpus
from engine.data.loading import load_data, tokenizer_for
from engine.data.seen import base_overlap_notes
from engine.data.summary import DataSummary, summarize, summarize_labelled
from engine.events import Working
from engine.job import Job


def describe_data(config: Config) -> Job[tuple[DataSummary, Config]]:
    """Return the summary, and the config adapted to any pretrained model, which is not trained or fetched."""
    yield Working("reading the data")
    data = load_data(config)
    if isinstance(data, LabelledCorpus):
        summary, config = yield from _describe_table(config, data)
    else:
        summary, config = yield from _describe_text(config, data)
    return replace(summary, notes=[*summary.notes, *base_overlap_notes(data.manifest.base_overlap)]), config


def _describe_text(config: Config, corpus: Corpus) -> Job[tuple[DataSummary, Config]]:
    if config.finetune:
        from engine.experiment.bases import starting_point  # This imports torch, which is slow.

        config, tokenizer, _ = yield from starting_point(config, corpus, open_session=None)
    else:
        tokenizer = tokenizer_for(config.data, corpus)
    dataset = fitted_to(config, tokenize(corpus, tokenizer))
    return summarize(corpus, dataset, config.model.context), config


def _describe_table(config: Config, table: LabelledCorpus) -> Job[tuple[DataSummary, Config]]:
    from engine.experiment.bases import starting_point
    from engine.tasks.labels.task import Labels

    Labels.check(config, table)
    config, tokenizer, _ = yield from starting_point(config, table, open_session=None)
    prepared = yield from Labels.prepare(config, table, tokenizer)
    encoded = prepared.dataset.encoded
    summary = summarize_labelled(table, len(tokenizer))
    summary = replace(
        summary,
        notes=[*summary.notes, *prepared.notes],
        split_tokens={split: sum(row.tokens for row in rows) for split, rows in encoded.items()},
        truncated=sum(row.truncated for rows in encoded.values() for row in rows),
    )
    return summary, config
