"""From a config, or a checkpoint, to an objective that is ready to train."""

import math
from dataclasses import dataclass

import torch

from engine.config import Config
from engine.data.corpus import Corpus
from engine.data.coverage import require_known_words
from engine.data.dataset import tokenize
from engine.data.labelled import LabelledCorpus
from engine.data.loading import Data, load_data
from engine.data.marked import MarkedTokenizer
from engine.data.tokenizers import Tokenizer
from engine.events import DataNotes, Working
from engine.finetune.bases import starting_point
from engine.finetune.leaks import base_overlap_notes
from engine.finetune.objective import TaskObjective
from engine.finetune.pretrained import Pretrained, blank_model
from engine.finetune.setup import encode_table, freeze
from engine.finetune.task import find_task
from engine.models.base import LanguageModel
from engine.models.build import build_model
from engine.models.gpt import GPT
from engine.models.mlp import MLP
from engine.runs.checkpoint import Checkpoint
from engine.runs.same_data import data_of
from engine.training.fitting import runtime_for_rows, runtime_for_stream
from engine.training.language import LanguageObjective
from engine.training.objective import Job, Objective
from engine.training.words import WordObjective


@dataclass(frozen=True)
class Origin:
    """Where a model starts: from a checkpoint, from a base, or at random."""

    config: Config
    tokenizer: Tokenizer
    checkpoint: Checkpoint | None = None
    base: Pretrained | None = None

    def model(self) -> LanguageModel:
        config = self.config
        torch.default_generator.manual_seed(config.seed)
        if self.base:
            model = self.base.model(config.model, self.tokenizer)
        elif self.checkpoint:
            model = blank_model(config.model, len(self.tokenizer))
        else:
            model = build_model(config.model, len(self.tokenizer))
            if isinstance(model, MLP) and (config.data.tokenizer, config.model.init) == ("word", "scaled"):
                # Most words are too rare to outgrow a large random start, which hides their neighbours.
                model.embedding.weight.detach().mul_(0.1)
        freeze(model, config)
        return model


def build_objective(config: Config, checkpoint: Checkpoint | None = None) -> Job[Objective]:
    """A new objective, or the one in `checkpoint`. Its `config` is the one to record."""
    yield Working("reading the data")
    data = (yield from data_of(config, checkpoint.header)) if checkpoint else load_data(config)
    yield DataNotes(data.notes)
    if isinstance(data, LabelledCorpus):
        objective = yield from _task_objective(config, data, checkpoint)
    else:
        objective = yield from _language_objective(config, data, checkpoint)
    by_base = data.manifest.base_overlap
    yield DataNotes(tuple(base_overlap_notes(by_base)))
    objective.manifest = data.manifest
    objective.overlap = {
        split: data.overlap.get(split, 0) + by_base.get(split, 0) for split in data.overlap | by_base
    }
    if checkpoint:
        checkpoint.load_into(objective)
    if epochs := config.train.epochs:
        examples = round(objective.tokens("train") / objective.tokens_per_example)
        steps = math.ceil(epochs * examples / config.train.batch_size)
        objective.config = objective.config.with_values({"train.steps": steps, "train.epochs": None})
    return objective.to(objective.runtime.device)


def _origin(config: Config, data: Data, checkpoint: Checkpoint | None) -> Job[Origin]:
    """A checkpoint no longer needs its base."""
    if checkpoint:
        return Origin(config, checkpoint.tokenizer(), checkpoint)
    config, tokenizer, base = yield from starting_point(config, data)
    return Origin(config, tokenizer, base=base)


def _language_objective(config: Config, corpus: Corpus, checkpoint: Checkpoint | None) -> Job[Objective]:
    origin = yield from _origin(config, corpus, checkpoint)
    config, dataset = origin.config, tokenize(corpus, origin.tokenizer)
    require_known_words(config, dataset.tokenizer, dataset.streams)
    runtime = yield from runtime_for_stream(config, dataset, checkpoint)
    kind = WordObjective if config.data.tokenizer == "word" else LanguageObjective
    return kind(config, origin.model(), dataset, runtime, corpus.digest)


def _task_objective(config: Config, corpus: LabelledCorpus, checkpoint: Checkpoint | None) -> Job[Objective]:
    task = find_task(config, corpus)  # before the base, which may take minutes to get
    origin = yield from _origin(config, corpus, checkpoint)
    config, tokenizer = origin.config, origin.tokenizer
    assert isinstance(tokenizer, MarkedTokenizer)
    encoded, notes = yield from encode_table(config, corpus, tokenizer)
    yield DataNotes(tuple(notes))
    row_tokens = {split: [row.tokens for row in rows] for split, rows in encoded.items()}
    runtime = yield from runtime_for_rows(config, len(tokenizer), row_tokens, checkpoint)
    model = origin.model()
    assert isinstance(model, GPT)
    return TaskObjective(config, model, tokenizer, runtime, corpus, task, encoded)
