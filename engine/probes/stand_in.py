"""The speed of a model too large to build for an estimate, from a smaller one on random tokens."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch.nn import functional as F

from engine.config import ModelSettings
from engine.events import Working
from engine.models.bigram import Bigram
from engine.models.build import build_model
from engine.models.sizes import parameter_count
from engine.training.fitting import Planned
from engine.training.objective import Job
from engine.training.optimizers import Optimizer

MOST_PARAMETERS = 4_000_000
MOST_WORK = 1e9  # multiply-adds in a forward pass
SOFTMAX_WORK = 50  # multiply-adds that take as long as masking and normalising one attention score
MOST_LAYERS = 12
MOST_TOKENS = 4096
MOST_COUNTED = 1_000_000


@dataclass(frozen=True)
class Shape:
    model: ModelSettings
    vocab_size: int
    length: int  # predictions in an example

    @property
    def parameters(self) -> int:
        return parameter_count(self.model, self.vocab_size)

    @property
    def work(self) -> int:
        """Multiply-adds for one example. An MLP only looks its embeddings up."""
        width = self.model.embedding_dim
        if self.model.type != "gpt":
            return self.parameters - self.vocab_size * width
        attention = self.model.layers * self.length * (2 * width + SOFTMAX_WORK * self.model.heads)
        return self.length * (self.parameters + attention)

    def is_large(self) -> bool:
        deep = self.model.type == "gpt" and self.model.layers > MOST_LAYERS
        return deep or self.parameters > MOST_PARAMETERS or self.work > MOST_WORK

    def smaller(self) -> "Shape":
        """Fewer layers change the speed of an operation least, so they go first. Then the largest size."""
        model = self.model
        if model.type == "gpt" and model.layers > 1:
            return self._with(layers=model.layers // 2)
        largest = max(self.vocab_size, model.context, model.embedding_dim, model.hidden_units)
        if largest == self.vocab_size:
            return replace(self, vocab_size=largest // 2)
        if largest == model.context:
            return replace(self._with(block_size=largest // 2), length=min(self.length, largest // 2))
        if largest == model.hidden_units:
            return self._with(hidden_size=largest // 2)
        heads = max(1, model.heads // 2)
        return self._with(heads=heads, embedding_dim=2 * heads * max(1, largest // (4 * heads)))

    def _with(self, **sizes: int) -> "Shape":
        return replace(self, model=self.model.model_copy(update=sizes))


def is_large(plan: Planned) -> bool:
    """Whether a step on a single example would take long, or much memory."""
    if plan.config.model.type == "bigram" and plan.lengths.examples > MOST_COUNTED:
        return True
    return Shape(plan.config.model, plan.vocab_size, plan.lengths.longest).is_large()


def stand_in_seconds(plan: Planned) -> Job[float]:
    """Per step. The gradient takes time in proportion to the work, and the update to the parameters."""
    runtime, train = plan.runtime, plan.config.train
    real = small = Shape(plan.config.model, plan.vocab_size, math.ceil(plan.lengths.mean))
    while small.is_large():
        small = small.smaller()
    model = build_model(small.model, small.vocab_size).to(runtime.device)
    if isinstance(model, Bigram):
        stream = torch.randint(small.vocab_size, (MOST_COUNTED,)).to(runtime.device)
        return (yield from _seconds(plan, lambda: model.count(stream))) * plan.lengths.examples / len(stream)

    examples = max(1, min(train.batch_size, int(MOST_WORK / small.work), MOST_TOKENS // small.length))
    inputs = small.length if model.sequential else model.context
    tokens = torch.randint(small.vocab_size, (examples, inputs)).to(runtime.device)
    optimizer = Optimizer(model, train.optimizer, runtime.precision == "bf16")

    def gradient() -> None:
        model.zero_grad()
        with runtime.autocast():
            logits = model(tokens).flatten(0, 1)
        torch.autograd.backward(F.cross_entropy(logits.float(), tokens[:, : small.length].flatten()))

    gradient_seconds = yield from _seconds(plan, gradient)
    update_seconds = yield from _seconds(plan, lambda: optimizer.step(train, 1e-9))
    more_work = train.batch_size * real.work / (examples * small.work)
    return gradient_seconds * more_work + update_seconds * real.parameters / small.parameters


def _seconds(plan: Planned, action: Callable[[], None]) -> Job[float]:
    """The quicker of two tries, since a first one is slow."""
    tries = []
    for _ in range(2):
        yield Working("timing a smaller model")
        plan.runtime.activate()
        started = time.perf_counter()
        action()
        torch.zeros(1, device=plan.runtime.device).item()  # waits for a GPU to catch up
        tries.append(time.perf_counter() - started)
    return min(tries)
