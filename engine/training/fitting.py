"""Choosing where an objective runs, and refusing one that cannot fit in memory there."""

import math

import numpy as np

from engine.config import Config
from engine.data.dataset import Dataset
from engine.events import Working
from engine.models.sizes import floats_per_token, parameter_count
from engine.runs.checkpoint import Checkpoint
from engine.training.objective import Job, Objective
from engine.training.runtime import Runtime, choose_runtime

# Copies of each weight: itself, its gradient, and the optimizer's state.
COPIES = {"sgd": 2, "adamw": 4, "muon": 4}


def runtime_for_stream(config: Config, dataset: Dataset, checkpoint: Checkpoint | None) -> Job[Runtime]:
    return _fitting_runtime(config, len(dataset.tokenizer), _tokens_per_example(config, dataset), checkpoint)


def runtime_for_rows(
    config: Config, vocab_size: int, row_tokens: dict[str, list[int]], checkpoint: Checkpoint | None
) -> Job[Runtime]:
    """`row_tokens` has the length of each row of each split."""
    return _fitting_runtime(config, vocab_size, math.ceil(np.mean(row_tokens["train"])), checkpoint)


def require_room_to_change(objective: Objective, changed: Config) -> None:
    """For live settings, such as a larger batch."""
    require_fit(changed, objective.runtime, len(objective.tokenizer), math.ceil(objective.tokens_per_example))


def _fitting_runtime(
    config: Config, vocab_size: int, length: int, checkpoint: Checkpoint | None
) -> Job[Runtime]:
    """Chooses the runtime for examples of about `length` tokens, and refuses what cannot fit in it."""
    yield Working("building the model")
    parameters = parameter_count(config.model, vocab_size)
    tokens = config.train.batch_size * length
    work = 0 if config.model.type == "bigram" else parameters * tokens
    runtime = choose_runtime(config, work, Runtime(*checkpoint.header.runtime) if checkpoint else None)
    require_fit(config, runtime, vocab_size, length)
    runtime.activate()
    return runtime


def require_fit(config: Config, runtime: Runtime, vocab_size: int, length: int) -> None:
    parameters = parameter_count(config.model, vocab_size)
    weights = 4 * COPIES[config.train.optimizer] * parameters
    runtime.require_memory(weights, f"A model of {parameters:,} parameters", "Choose smaller [model] sizes.")
    tokens = -(-config.train.batch_size // config.train.accumulate) * length
    runtime.require_memory(
        weights + 4 * tokens * floats_per_token(config.model, vocab_size, length),
        f"A batch of {config.train.batch_size:,}",
        "Lower train.batch_size or model.block_size, or raise train.accumulate.",
    )


def _tokens_per_example(config: Config, dataset: Dataset) -> int:
    if config.model.type != "gpt":
        return 1
    stream, boundary = dataset.streams["train"], dataset.tokenizer.boundary
    items = 1 if boundary is None else int((stream[1:] == boundary).sum())
    return min(config.model.block_size, -(-dataset.targets("train") // items))
