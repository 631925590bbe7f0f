"""From a config, or a checkpoint, to an objective that is ready to train."""

import torch

from engine.config import Config
from engine.data.corpus import load_corpus
from engine.data.dataset import Dataset, tokenize
from engine.data.tokenizers import fit_tokenizer, restore_tokenizer
from engine.errors import UserError
from engine.events import Working
from engine.models.build import build_model
from engine.models.sizes import floats_per_token, parameter_count
from engine.runs.checkpoint import Checkpoint
from engine.training.language import LanguageObjective
from engine.training.objective import Job, Objective
from engine.training.runtime import Runtime, choose_runtime

# Copies of each weight: itself, its gradient, and the optimizer's state.
COPIES = {"sgd": 2, "adamw": 4, "muon": 4}


def build_objective(config: Config, checkpoint: Checkpoint | None = None) -> Job[Objective]:
    """A new objective, or the one in `checkpoint`. Its `config` is the one to record."""
    yield Working("reading the data")
    corpus = load_corpus(config.data)
    require_same_data(config, corpus.digest, checkpoint)
    yield Working("building the model")
    if checkpoint:
        tokenizer = restore_tokenizer(checkpoint.header.tokenizer)
    else:
        tokenizer = fit_tokenizer(config.data, corpus.splits)
    dataset = tokenize(corpus, tokenizer)
    runtime = fitting_runtime(config, len(tokenizer), _tokens_per_example(config, dataset), checkpoint)
    torch.default_generator.manual_seed(config.seed)
    model = build_model(config.model, len(tokenizer))
    objective = LanguageObjective(config, model, dataset, runtime, corpus.digest)
    if checkpoint:
        checkpoint.load_into(objective)
    return objective.to(runtime.device)


def require_same_data(config: Config, digest: str, checkpoint: Checkpoint | None) -> None:
    if checkpoint and digest != checkpoint.header.data_digest:
        raise UserError(
            f"{config.data.source} has changed since this run started, so the run cannot go on or be scored. "
            "Sampling still works. If the original is elsewhere: resume --set data.source=PATH"
        )


def fitting_runtime(config: Config, vocab_size: int, length: int, checkpoint: Checkpoint | None) -> Runtime:
    """Chooses the runtime for examples of about `length` tokens, and refuses what cannot fit in it."""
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
