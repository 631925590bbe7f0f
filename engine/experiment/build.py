"""From a config, or a checkpoint, to an objective that is ready to train."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from engine.config import Config
from engine.data.dataset import fitted_to, tokenize
from engine.data.labelled import LabelledCorpus
from engine.data.loading import Data, load_data
from engine.data.tokens.marked import MarkedTokenizer
from engine.errors import UserError
from engine.events import DataNotes, Working
from engine.experiment.bases import starting_point
from engine.finetune.leaks import base_overlap_notes
from engine.finetune.objective import TaskObjective
from engine.finetune.sequences import encode_table
from engine.finetune.task import find_task
from engine.job import Job
from engine.models.base import LanguageModel
from engine.models.build import blank_model, build_model, require_sound
from engine.pretrained.stored import adapted_model, base_of
from engine.pretrained.weights import Pretrained
from engine.runs.checkpoint import Checkpoint
from engine.runs.claim import Claim
from engine.runs.same_data import data_of
from engine.training.answers import PairObjective
from engine.training.language import LanguageObjective
from engine.training.lengths import row_lengths, stream_lengths
from engine.training.mixing import MixtureObjective
from engine.training.objective import Objective, Plan
from engine.training.precision import with_working_precision
from engine.training.room import require_room_to_build, suitable_runtime
from engine.training.runtime import Runtime
from engine.training.words import WordObjective


def build_objective(
    config: Config, checkpoint: Checkpoint | None = None, data: Data | None = None, claim: Claim | None = None
) -> Job[Objective]:
    """A new objective, or the one in `checkpoint`. Its `config` is the one to record."""
    _, build = yield from plan_objective(config, checkpoint, data, claim)
    return build()


def plan_objective(
    config: Config, checkpoint: Checkpoint | None = None, data: Data | None = None, claim: Claim | None = None
) -> Job[tuple[Plan, Callable[[], Objective]]]:
    """Does all but allocate the model, and returns the function that does.

    `data` saves reading it again. A new run's `claim` lets it keep what it must know of its base and data.
    """
    yield Working("reading the data")
    data = (yield from data_of(config, checkpoint.header)) if checkpoint else data or load_data(config)
    yield DataNotes(data.notes)
    # Before the base, which may take minutes to get.
    task = find_task(config, data) if isinstance(data, LabelledCorpus) else None
    if checkpoint:  # which needs its base only if it holds adapters
        tokenizer = checkpoint.tokenizer()
        base = (yield from base_of(checkpoint, config)) if checkpoint.header.base else None
    else:
        config, tokenizer, base = yield from starting_point(config, data, claim=claim)

    make: Callable[[Plan, LanguageModel], Objective]
    if isinstance(data, LabelledCorpus):
        assert task and isinstance(tokenizer, MarkedTokenizer)
        encoded, notes = yield from encode_table(config, data, tokenizer)
        lengths = row_lengths({split: [row.tokens for row in rows] for split, rows in encoded.items()})
        make = partial(TaskObjective, corpus=data, task=task, encoded=encoded)
    else:
        dataset = fitted_to(config, tokenize(data, tokenizer))
        tokenizer, notes = dataset.tokenizer, list(dataset.notes)
        lengths = stream_lengths(config.model, dataset)
        make = partial(_language_objective(config, is_stored=checkpoint is not None), dataset=dataset)
    by_base = data.manifest.base_overlap
    yield DataNotes((*notes, *base_overlap_notes(by_base)))

    yield Working("building the model")
    if epochs := config.train.epochs:
        steps = math.ceil(epochs * lengths.examples / config.train.batch_size)
        config = config.with_values({"train.steps": steps, "train.epochs": None})
    recorded = Runtime(*checkpoint.header.runtime) if checkpoint else None
    runtime = yield from suitable_runtime(config, len(tokenizer), lengths, recorded)
    overlap = {split: data.overlap.get(split, 0) + by_base.get(split, 0) for split in data.overlap | by_base}
    identity = base.identity(config.get("finetune.base")) if base and config.lora_rank else None
    plan = Plan(config, tokenizer, lengths, runtime, data.digest, data.manifest, overlap, identity)
    require_room_to_build(plan, is_stored=checkpoint is not None)
    if not checkpoint:
        require_sound(config, len(tokenizer))
    if runtime != recorded:
        runtime = yield from with_working_precision(config, len(tokenizer), runtime)
        plan = replace(plan, runtime=runtime)

    def build() -> Objective:
        runtime.activate()
        objective = make(plan, _model(plan, base, checkpoint))
        if checkpoint:
            checkpoint.load_into(objective, left_out=objective.left_out())
        return objective.to(runtime.device)

    return plan, build


def _language_objective(config: Config, is_stored: bool) -> Callable[..., LanguageObjective]:
    if config.data.kind == "pairs":
        return PairObjective
    if config.is_mixture:
        return partial(MixtureObjective, is_stored=is_stored)
    return WordObjective if config.data.tokenizer == "word" else LanguageObjective


def _model(plan: Plan, base: Pretrained | None, checkpoint: Checkpoint | None) -> LanguageModel:
    config = plan.config
    torch.default_generator.manual_seed(config.seed)
    if base and config.lora_rank:
        model = adapted_model(base, config, plan.tokenizer)
    elif base:
        model = base.model(config.model, plan.tokenizer)
    elif checkpoint:
        model = blank_model(config.model, len(plan.tokenizer))
    else:
        model = build_model(config.model, len(plan.tokenizer), config.data.tokenizer == "word")
    freeze = config.get("finetune.freeze")
    if freeze == "all" and config.data.kind != "labelled":
        raise UserError('finetune.freeze = "all" leaves only a new head to train, which needs labelled data.')
    for layer in {"all": [model], "blocks": model.parts().body}.get(freeze, ()):
        layer.requires_grad_(False)
    return model
