"""What is known about an experiment before its model takes any memory, and where it will run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from engine.config import Config
from engine.config.finetune import BaseIdentity
from engine.config.own import OwnSettings
from engine.data.sources import Manifest
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import Notice
from engine.factory import parameter_count
from engine.job import Job
from engine.models.base import evaluating
from engine.runtime.choice import Runtime, choose_runtime, runtime_notes
from engine.user_code.adapter import OwnModel
from engine.user_code.checks import training_pass

TRIED_ROWS = 3
SAFE_DEVIATIONS = 4


@dataclass(frozen=True)
class Lengths:
    """In tokens. All but `longest` describe the train split; the others are only scored."""

    examples: int
    mean: float
    deviation: float
    longest: int

    def most_tokens(self, examples: int) -> int:
        """In an unlucky batch, with its padding: it holds the longest example, and every row is that wide."""
        others = examples - 1
        tokens = others * self.mean + SAFE_DEVIATIONS * math.sqrt(others) * self.deviation
        return self.longest * (1 + min(others, math.ceil(tokens / self.longest)))


def row_lengths(splits: Mapping[str, ArrayLike]) -> Lengths:
    train = np.asarray(splits["train"])
    longest = max(np.max(lengths, initial=0) for lengths in splits.values())
    return Lengths(len(train), float(train.mean()), float(train.std()), int(longest))


@dataclass(frozen=True)
class Plan:
    """All that is known about an experiment before its model takes any memory."""

    config: Config
    tokenizer: Tokenizer
    lengths: Lengths
    runtime: Runtime
    digest: str  # of the data
    manifest: Manifest
    overlap: dict[str, float]  # the share of a held-out split that this run or its base trains on
    base: BaseIdentity | None  # if only adapters are trained


def suitable_runtime(
    config: Config, vocab_size: int, lengths: Lengths, recorded: Runtime | None
) -> Job[Runtime]:
    tokens = config.train.batch_size * math.ceil(lengths.mean)
    work = parameter_count(config.model, vocab_size) * tokens if config.model.learns_by_gradient else 0
    runtime = choose_runtime(config, work, recorded)
    yield from map(Notice, runtime_notes(config, work, runtime, recorded))
    return runtime


def with_working_precision(config: Config, vocab_size: int, runtime: Runtime) -> Job[Runtime]:
    """Tries the model as it will train. If only 16 bits make it fail, `auto` falls back on fp32."""
    if runtime.precision == "fp32" or not isinstance(config.model, OwnSettings):
        return runtime
    try:
        _try(config.model, vocab_size, runtime)
    except UserError as error:
        in_fp32 = replace(runtime, precision="fp32")
        _try(config.model, vocab_size, in_fp32)
        problem = f"{config.model.title} fails in {runtime.precision}"
        if config.train.precision != "auto":
            raise UserError(f"{error}\n{problem}, but works with --set train.precision=fp32") from None
        yield Notice(f"{problem}, so it trains in fp32, which is slower. The cause: {error}")
        return in_fp32
    return runtime


def _try(settings: OwnSettings, vocab_size: int, runtime: Runtime) -> None:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = OwnModel(settings, vocab_size).to(runtime.device)
        tokens = torch.randint(vocab_size, (TRIED_ROWS, model.context)).to(runtime.device)
        training_pass(model, tokens, runtime.autocast())
        with evaluating(model), runtime.autocast():
            model(tokens)
