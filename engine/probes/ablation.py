"""Ablation: switch attention heads or blocks off temporarily, to see what they do. No weight is changed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from torch import Tensor, nn

from engine.errors import UserError
from engine.events import Working
from engine.experiment.monitoring import validation_tokens
from engine.job import Job
from engine.models.base import LanguageModel
from engine.pictures import Ablation, Part
from engine.tasks.base import Task


@contextmanager
def switched_off(model: LanguageModel, parts: Sequence[Part]) -> Iterator[None]:
    """Ablate each (block, head). A job must not yield inside the `with`, since training shares the model."""
    stack = model.stack()
    with ExitStack() as hooks:
        for block, head in parts:
            if stack is None:
                raise UserError(f"{model.settings.name} has no blocks or heads to switch off.")
            if block >= len(stack.blocks):
                raise UserError(f"There is no block {block}. They go from 0 to {len(stack.blocks) - 1}.")
            if head is None:
                hooks.enter_context(stack.blocks[block].register_forward_hook(_skip_block))
            else:
                hooks.enter_context(stack.attentions[block].register_forward_hook(partial(_zero_head, head)))
        yield


def _skip_block(block: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return inputs[0].clone()


def _zero_head(head: int, attention: nn.Module, inputs: object, output: Tensor) -> Tensor:
    if head >= output.shape[1]:
        raise UserError(f"There is no head {head}. They go from 0 to {output.shape[1] - 1}.")
    output[:, head] = 0
    return output


def score_ablated(task: Task, parts: tuple[Part, ...]) -> Job[Ablation]:
    """Score validation with and without `parts`. Each is a (block, head), or (block, None) for a whole block.

    The two passes alternate batch by batch, so that they see the same weights even while the model trains.
    """
    limit, losses = validation_tokens(task), list[float]()
    with closing(task.score("val", limit)) as altered, closing(task.score("val", limit)) as plain:
        while not losses:
            for job, off in ((altered, parts), (plain, ())):
                try:
                    with switched_off(task.model, off), task.without_cached_features():
                        next(job)
                except StopIteration as end:
                    losses.append(end.value[task.headline.metric])
            yield Working("scoring without it")
    return Ablation(parts, *losses)
