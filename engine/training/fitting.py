"""Choosing where an objective runs, and refusing one that cannot fit in memory there."""

import math
from dataclasses import dataclass

from engine.config import Config, TrainSettings
from engine.data.dataset import Dataset
from engine.events import Event, Notice, Working
from engine.finetune.objective import TaskObjective
from engine.models.sizes import floats_per_token, parameter_count
from engine.runs.checkpoint import Checkpoint
from engine.training.language import LanguageObjective
from engine.training.lengths import Lengths, row_lengths, stream_lengths
from engine.training.objective import Job, Objective
from engine.training.runtime import Runtime, choose_runtime, runtime_notes

# Copies of each weight: itself, its gradient, and the optimizer's state.
COPIES = {"sgd": 2, "adamw": 4, "muon": 4}


@dataclass(frozen=True)
class Planned(Event):
    """The model that is about to be built. A job that is dropped here has allocated none of it."""

    config: Config
    vocab_size: int
    lengths: Lengths
    runtime: Runtime

    @property
    def steps(self) -> int:
        train = self.config.train
        if train.epochs and self.config.model.type != "bigram":
            return math.ceil(train.epochs * self.lengths.examples / train.batch_size)
        return self.config.total_steps


def runtime_for_stream(config: Config, dataset: Dataset, checkpoint: Checkpoint | None) -> Job[Runtime]:
    return _fitting_runtime(config, len(dataset.tokenizer), stream_lengths(config.model, dataset), checkpoint)


def runtime_for_rows(
    config: Config, vocab_size: int, row_tokens: dict[str, list[int]], checkpoint: Checkpoint | None
) -> Job[Runtime]:
    """`row_tokens` has the length of each row of each split."""
    return _fitting_runtime(config, vocab_size, row_lengths(row_tokens), checkpoint)


def require_room_to_change(objective: Objective, changed: Config) -> None:
    """For live settings. Only a larger batch takes more memory."""
    if _examples_at_once(changed.train) > _examples_at_once(objective.config.train):
        require_room_to_step(objective, changed.train)


def require_room_to_step(objective: Objective, train: TrainSettings) -> None:
    """For a model that is in memory already, so that its weights do not count against it."""
    assert isinstance(objective, LanguageObjective | TaskObjective)
    plan = Planned(objective.config, len(objective.tokenizer), objective.lengths, objective.runtime)
    missing_gradients = sum(w.nbytes for w in objective.parameters() if w.requires_grad and w.grad is None)
    _require_room_for_batch(plan, train, missing_gradients)


def _fitting_runtime(
    config: Config, vocab_size: int, lengths: Lengths, checkpoint: Checkpoint | None
) -> Job[Runtime]:
    yield Working("building the model")
    parameters = parameter_count(config.model, vocab_size)
    tokens = config.train.batch_size * math.ceil(lengths.mean)
    work = 0 if config.model.type == "bigram" else parameters * tokens
    recorded = Runtime(*checkpoint.header.runtime) if checkpoint else None
    runtime = choose_runtime(config, work, recorded)
    yield from map(Notice, runtime_notes(config, work, runtime, recorded))

    frozen = config.finetune and config.finetune.freeze == "all"
    weights = 4 * parameters * (1 if frozen else COPIES[config.train.optimizer])
    runtime.require_memory(weights, f"A model of {parameters:,} parameters", "Choose smaller [model] sizes.")
    plan = Planned(config, vocab_size, lengths, runtime)
    # A stored model may only be scored, or go on with a smaller batch. Its trainer checks the real one.
    _require_room_for_batch(plan, TrainSettings(batch_size=1) if checkpoint else config.train, weights)
    yield plan
    runtime.activate()
    return runtime


def _require_room_for_batch(plan: Planned, train: TrainSettings, other_bytes: int) -> None:
    model, longest = plan.config.model, plan.lengths.longest
    # CUDA's fused attention never holds a score for each pair of tokens.
    attended = 0 if plan.runtime.device.startswith("cuda") else min(longest, model.block_size)
    tokens = plan.lengths.most_tokens(_examples_at_once(train))
    detail = f", with up to {longest:,} tokens in an example," if longest > 1 else ""
    plan.runtime.require_memory(
        other_bytes + 4 * tokens * floats_per_token(model, plan.vocab_size, attended),
        f"A batch of {train.batch_size:,}{detail}",
        "Lower train.batch_size or model.block_size, or raise train.accumulate.",
    )


def _examples_at_once(train: TrainSettings) -> int:
    return math.ceil(train.batch_size / train.accumulate)
