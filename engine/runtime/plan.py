"""Planning an experiment before its model is allocated: where it will run, and whether it fits in memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from engine.config import Config, TrainSettings
from engine.config.finetune import BaseIdentity
from engine.config.own import OwnSettings
from engine.data.sources import Manifest
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import Notice
from engine.factory import floats_per_token, parameter_count
from engine.job import Job
from engine.models.base import evaluating
from engine.runtime.choice import Runtime, choose_runtime, runtime_notes
from engine.user_code.adapter import OwnModel
from engine.user_code.checks import training_pass

TRIED_ROWS = 3  # The batch size with which a user's model is tried.
SAFE_DEVIATIONS = 4  # The estimate of a batch's tokens allows this many standard deviations over the mean.
# Training keeps this many copies of each weight: the weight, its gradient, and the optimizer's state.
COPIES = {"sgd": 2, "adamw": 4, "muon": 4}


@dataclass(frozen=True)
class Lengths:
    """The number of training examples and their lengths in tokens. `longest` covers all splits."""

    examples: int
    mean: float
    deviation: float
    longest: int

    def most_tokens(self, examples: int) -> int:
        """Estimate the tokens in a batch, padding included, if it happens to hold the longest example."""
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
    digest: str  # This is the hash of the data.
    manifest: Manifest  # This is what it takes to read the same data again, such as a list of files.
    overlap: dict[str, float]  # The share of each held-out split that was also trained on, here or earlier.
    base: BaseIdentity | None  # This identifies the pretrained weights that a LoRA run adapts.


def suitable_runtime(
    config: Config, vocab_size: int, lengths: Lengths, recorded: Runtime | None
) -> Job[Runtime]:
    tokens = config.train.batch_size * math.ceil(lengths.mean)
    work = parameter_count(config.model, vocab_size) * tokens if config.model.learns_by_gradient else 0
    runtime = choose_runtime(config, work, recorded)
    yield from map(Notice, runtime_notes(config, work, runtime, recorded))
    return runtime


def with_working_precision(config: Config, vocab_size: int, runtime: Runtime) -> Job[Runtime]:
    """Try a user's model at the run's precision. If it works only in fp32, `auto` falls back on that."""
    if runtime.precision == "fp32" or not isinstance(config.model, OwnSettings):
        return runtime
    try:
        _try_a_step(config.model, vocab_size, runtime)
    except UserError as error:
        in_fp32 = replace(runtime, precision="fp32")
        _try_a_step(config.model, vocab_size, in_fp32)
        problem = f"{config.model.title} fails in {runtime.precision}"
        if config.train.precision != "auto":
            raise UserError(f"{error}\n{problem}, but works with --set train.precision=fp32") from None
        yield Notice(f"{problem}, so it trains in fp32, which is slower. The cause: {error}")
        return in_fp32
    return runtime


def _try_a_step(settings: OwnSettings, vocab_size: int, runtime: Runtime) -> None:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = OwnModel(settings, vocab_size).to(runtime.device)
        tokens = torch.randint(vocab_size, (TRIED_ROWS, model.context)).to(runtime.device)
        training_pass(model, tokens, runtime.autocast())
        with evaluating(model), runtime.autocast():
            model(tokens)


def require_memory_to_build(plan: Plan, is_stored: bool) -> None:
    config = plan.config
    parameters = parameter_count(config.model, len(plan.tokenizer))
    frozen = config.lora_rank or config.get("finetune.freeze") == "all"
    weights = 4 * parameters * (1 if frozen else COPIES[config.train.optimizer])
    if not config.decided_by_base:  # No pretrained model fixes the sizes.
        advice = "Choose smaller [model] sizes."
    else:
        advice = "Choose a smaller base." if frozen else "Choose a smaller base, or set finetune.lora_rank."
    plan.runtime.require_memory(weights, f"A model of {parameters:,} parameters", advice)
    # A loaded model might never train at this batch size, so check one example. The trainer checks its batch.
    _require_memory_for_batch(plan, TrainSettings(batch_size=1) if is_stored else config.train, weights)


def require_memory_to_change(
    plan: Plan, module: nn.Module, before: TrainSettings, after: TrainSettings
) -> None:
    """Of the settings that can change during a run, only a larger batch takes more memory."""
    if _examples_at_once(after) > _examples_at_once(before):
        require_memory_to_step(plan, module, after)


def require_memory_to_step(plan: Plan, module: nn.Module, train: TrainSettings) -> None:
    """Check that a step's gradients and activations fit. The weights are in memory already."""
    missing_gradients = sum(w.nbytes for w in module.parameters() if w.requires_grad and w.grad is None)
    _require_memory_for_batch(plan, train, missing_gradients)


def _require_memory_for_batch(plan: Plan, train: TrainSettings, other_bytes: int) -> None:
    model, longest = plan.config.model, plan.lengths.longest
    # CUDA's fused attention never holds a score for each pair of tokens.
    attended = 0 if plan.runtime.device.startswith("cuda") else min(longest, model.block_size)
    tokens = plan.lengths.most_tokens(_examples_at_once(train))
    detail = f", with up to {longest:,} tokens in an example," if longest > 1 else ""
    context_key = "finetune.context" if plan.config.decided_by_base else "model.block_size"
    plan.runtime.require_memory(
        other_bytes + 4 * tokens * floats_per_token(model, len(plan.tokenizer), attended),
        f"A batch of {train.batch_size:,}{detail}",
        f"Lower train.batch_size or {context_key}, or raise train.accumulate.",
    )


def _examples_at_once(train: TrainSettings) -> int:
    return math.ceil(train.batch_size / train.accumulate)
