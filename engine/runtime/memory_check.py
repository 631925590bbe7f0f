"""Refusing an experiment that cannot fit in memory, before anything is allocated."""

import math

from torch import nn

from engine.config import TrainSettings
from engine.factory import floats_per_token, parameter_count
from engine.runtime.plan import Plan

# Copies of each weight: itself, its gradient, and the optimizer's state.
COPIES = {"sgd": 2, "adamw": 4, "muon": 4}


def require_memory_to_build(plan: Plan, is_stored: bool) -> None:
    config = plan.config
    parameters = parameter_count(config.model, len(plan.tokenizer))
    frozen = config.lora_rank or config.get("finetune.freeze") == "all"
    weights = 4 * parameters * (1 if frozen else COPIES[config.train.optimizer])
    if not config.decided_by_base:
        advice = "Choose smaller [model] sizes."
    else:
        advice = "Choose a smaller base." if frozen else "Choose a smaller base, or set finetune.lora_rank."
    plan.runtime.require_memory(weights, f"A model of {parameters:,} parameters", advice)
    # A stored model may only be scored, or go on with a smaller batch. Its trainer checks the real one.
    _require_memory_for_batch(plan, TrainSettings(batch_size=1) if is_stored else config.train, weights)


def require_memory_to_change(
    plan: Plan, module: nn.Module, before: TrainSettings, after: TrainSettings
) -> None:
    """Of the settings that can change during a run, only a larger batch takes more memory."""
    if _examples_at_once(after) > _examples_at_once(before):
        require_memory_to_step(plan, module, after)


def require_memory_to_step(plan: Plan, module: nn.Module, train: TrainSettings) -> None:
    """The module is in memory already, so its weights do not count against it."""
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
