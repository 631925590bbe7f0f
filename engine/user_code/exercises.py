"""Checking a learner's answer to an exercise against a reference, on random inputs.

Each reference function can also make common mistakes, by name. If a wrong answer matches the reference with
some mistakes turned on, the learner gets the hints for those, from presets/exercises/hints.toml.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from engine.config.files import read_toml
from engine.errors import WrongAnswerError
from presets import EXERCISES

HINTS = read_toml(EXERCISES / "hints.toml")
Mistakes = Collection[str]
Case = tuple[tuple[Any, ...], str]  # (arguments, the hint for a result of inf or nan)
MOST_MISTAKES = 3  # Up to this many mistakes at once can be diagnosed.


@dataclass(frozen=True)
class Blank:
    """One function that the learner has to write."""

    function: str  # This is its name in the learner's file.
    cases: Callable[[], Iterator[Case]]
    reference: Callable[..., Any]  # It takes the mistakes to make, and then a case's arguments.

    @property
    def hints(self) -> Mapping[str, str]:
        return HINTS[self.function]["mistakes"]

    @property
    def shape_hint(self) -> str:
        return HINTS[self.function]["shape"]


def _forward(
    mistakes: Mistakes, tokens: Tensor, table: Tensor, W1: Tensor, b1: Tensor, W2: Tensor, b2: Tensor
) -> Tensor:
    x = F.embedding(tokens, table)
    x = (x.mT if "interleaved" in mistakes else x).flatten(1)
    function: Callable[[Tensor], Tensor] = torch.clone if "linear" in mistakes else torch.tanh
    function = F.relu if "relu" in mistakes else function
    if "late bias" in mistakes:
        h = function(x @ W1) + b1
    else:
        h = function(x @ W1 if "no b1" in mistakes else x @ W1 + b1)
    logits = h @ W2 if "no b2" in mistakes else h @ W2 + b2
    if "softmax" in mistakes:
        return logits.softmax(-1)
    return logits.tanh() if "last tanh" in mistakes else logits


def _forward_cases() -> Iterator[Case]:
    B, T, V, C, H = 6, 3, 11, 4, 7
    weights = (torch.randn(shape) / 2 for shape in ((V, C), (T * C, H), (H,), (H, V), (V,)))
    yield (torch.randint(V, (B, T)), *weights), "Nothing here needs a logarithm or a division."


def _cross_entropy(mistakes: Mistakes, logits: Tensor, targets: Tensor) -> Tensor:
    logits = logits.softmax(1) if "twice" in mistakes else logits
    logs = logits if "raw" in mistakes else logits.log_softmax(0 if "columns" in mistakes else 1)
    if "no log" in mistakes:
        logs = logs.exp()
    elif "bits" in mistakes:
        logs = logs / math.log(2)
    losses = -logs[:, targets] if "all rows" in mistakes else F.nll_loss(logs, targets, reduction="none")
    loss = losses.sum() if "sum" in mistakes else losses.mean()
    return -loss if "sign" in mistakes else loss


def _cross_entropy_cases() -> Iterator[Case]:
    hint = "Take the logarithm of probabilities, not of logits."
    yield (2 * torch.randn(6, 11), torch.randint(11, (6,))), hint
    hint = "exp(200) overflows. Subtract each row's largest logit first: its probabilities stay the same."
    yield (2 * torch.randn(9, 5) + 200 * torch.randn(9, 1).sign(), torch.randint(5, (9,))), hint


def _rates(mistakes: Mistakes, low: float, high: float, count: int) -> Tensor:
    if "linear" in mistakes:
        return torch.linspace(low, high, count)
    ends = (low, high) if "ends" in mistakes else (math.log10(low), math.log10(high))
    points = count + 1 if "short" in mistakes else count
    exponents = torch.linspace(*ends, points, dtype=torch.float64)[:count]
    return exponents if "exponents" in mistakes else 10**exponents


def _rates_cases() -> Iterator[Case]:
    for count in (5, 12):
        low, high = 10 ** -(2 + float(torch.rand(()))), 1 + float(torch.rand(()))
        yield (low, high, count), "Mind the logarithm of 0."


def _pick(mistakes: Mistakes, rates: list[float], losses: list[float]) -> float:
    place = losses.index(max(losses) if "highest" in mistakes else min(losses))
    chosen = losses[place] if "loss" in mistakes else rates[place]
    chosen = place if "place" in mistakes else chosen
    return chosen if "whole" in mistakes else chosen / 10


def _pick_cases() -> Iterator[Case]:
    for lowest in (6, 3):
        losses = 2 + 0.1 * (torch.arange(9) - lowest).abs() + 0.01 * torch.rand(9)
        yield (torch.logspace(-3, 1, 9).tolist(), losses.tolist()), "Return one of the rates, divided by 10."


def _batch_norm(mistakes: Mistakes, x: Tensor, gain: Tensor, shift: Tensor, eps: float) -> Tensor:
    over: tuple[int, ...] = (1,) if "units" in mistakes else (0,)
    over = (0, 1) if "everything" in mistakes else over
    variance = x.var(over, correction=int("unbiased" in mistakes), keepdim=True)
    eps = 0.0 if "no eps" in mistakes else eps
    deviation = variance.sqrt() + eps if "late eps" in mistakes else (variance + eps).sqrt()
    scale = variance + eps if "no root" in mistakes else deviation
    normal = (x if "no mean" in mistakes else x - x.mean(over, keepdim=True)) / scale
    if "bare" in mistakes:
        return normal
    return gain * (normal + shift) if "early shift" in mistakes else gain * normal + shift


def _batch_norm_cases() -> Iterator[Case]:
    x = torch.randn(6, 11) * torch.logspace(-1, 0.5, 11) + torch.randn(11)
    hint = "Take the root of the variance, which is never negative."
    yield (x, torch.randn(11), torch.randn(11), 0.01), hint


def _attention(mistakes: Mistakes, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    T, D = q.shape[1:]
    scores = k @ q.mT if "swapped" in mistakes else q @ k.mT
    if "no scale" not in mistakes:
        scores = scores / (D if "no root" in mistakes else math.sqrt(D))
    hidden = torch.ones(T, T, dtype=torch.bool).triu(1)
    hidden = hidden.T if "past" in mistakes else hidden
    if "no mask" not in mistakes and "late mask" not in mistakes:
        scores = scores.masked_fill(hidden, 0 if "zeros" in mistakes else -math.inf)
    weights = scores.softmax(1 if "columns" in mistakes else 2)
    return (weights.masked_fill(hidden, 0) if "late mask" in mistakes else weights) @ v


def _attention_cases() -> Iterator[Case]:
    hint = "A row of nothing but -inf has no softmax. A position may see itself, so leave the diagonal in."
    for shape in ((2, 5, 8), (3, 7, 3)):
        yield (torch.randn(shape), torch.randn(shape), torch.randn(shape)), hint


def _block(mistakes: Mistakes, x: Tensor, *layers: Callable[[Tensor], Tensor]) -> Tensor:
    norm1, attention, norm2, mlp = layers
    sublayers, start = [(norm1, attention), (norm1 if "one norm" in mistakes else norm2, mlp)], x
    for number, (norm, layer) in enumerate(reversed(sublayers) if "order" in mistakes else sublayers):
        read = start if "parallel" in mistakes else x
        change = layer(read if "post" in mistakes or "no norm" in mistakes else norm(read))
        kept = start if "old sum" in mistakes and number else x
        kept = norm(x) if "normed sum" in mistakes else kept
        x = change if "no sum" in mistakes else kept + change
        x = norm(x) if "post" in mistakes else x
    return x


def _block_cases() -> Iterator[Case]:
    gain1, gain2, mixing, weight = 1 + torch.rand(8), 1 + torch.rand(8), torch.randn(5, 5), torch.randn(8, 8)
    layers: tuple[Callable[[Tensor], Tensor], ...] = (
        lambda x: F.layer_norm(x, [8], gain1),
        lambda x: mixing.tril() @ x,
        lambda x: F.layer_norm(x, [8], gain2),
        lambda x: F.relu(x @ weight),
    )
    yield (2 * torch.randn(2, 5, 8), *layers), "Nothing here needs a logarithm or a division."


BLANKS = {
    "forward": [Blank("forward", _forward_cases, _forward)],
    "cross_entropy": [Blank("cross_entropy", _cross_entropy_cases, _cross_entropy)],
    "lr_finder": [Blank("rates", _rates_cases, _rates), Blank("pick", _pick_cases, _pick)],
    "batch_norm": [Blank("batch_norm", _batch_norm_cases, _batch_norm)],
    "attention": [Blank("attention", _attention_cases, _attention)],
    "block": [Blank("block", _block_cases, _block)],
}


def check_exercise(exercise: str, module: ModuleType, call: Callable[[Callable[[], Any], str], Any]) -> None:
    """Raise an error with a hint if the answer is wrong. `call` runs the learner's code."""
    with torch.device("cpu"), torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        for blank in BLANKS[exercise]:
            if not callable(function := getattr(module, blank.function, None)):
                raise WrongAnswerError(
                    f"The function {blank.function} is gone. The exercise needs that name."
                )
            for case in blank.cases():
                given = _copied(case[0])
                answer = call(lambda: function(*given), _about(blank, given))  # noqa: B023 (it is called at once)
                if problem := _problem(blank, case, given, answer):
                    raise WrongAnswerError(f"{blank.function} is not right yet. {problem}")


def _problem(blank: Blank, case: Case, given: list[Any], answer: Any) -> str | None:
    arguments, if_not_finite = case
    try:
        result = torch.as_tensor(answer).double()
    except (TypeError, ValueError, RuntimeError):
        returned = "nothing" if answer is None else f"a {type(answer).__name__}, not numbers"
        return f"It returns {returned}."
    right = _reference(blank, (), arguments)
    if result.shape != right.shape:
        return f"It returns {_shape(result)}, where {_shape(right)} is wanted. {blank.shape_hint}"
    if not result.isfinite().all():
        return f"It gives inf or nan. {if_not_finite}"
    for mistakes in _mistake_combinations(blank):
        copies = _copied(arguments)  # The reference gets these, and the learner's code got `given`.
        if _close(result, expected := _reference(blank, mistakes, copies)):
            hints = " ".join(filter(None, (blank.hints[mistake] for mistake in mistakes)))
            return hints or _gradient_problem(result, given, expected, copies)
    worst = (result - right).abs().argmax()
    found, wanted = result.detach().flatten()[worst], right.flatten()[worst]
    return f"On random inputs it gives {found:.4g} where {wanted:.4g} is right. Read its docstring again."


def _mistake_combinations(blank: Blank) -> Iterator[tuple[str, ...]]:
    for count in range(MOST_MISTAKES + 1):
        yield from combinations(blank.hints, count)


def _gradient_problem(result: Tensor, given: list[Any], expected: Tensor, copies: list[Any]) -> str | None:
    if not expected.requires_grad:
        return None
    upstream = torch.randn_like(expected)
    try:
        found = torch.autograd.grad(result, _differentiable(given), upstream)
    except RuntimeError:
        found = ()
    if found and all(map(_close, found, torch.autograd.grad(expected, _differentiable(copies), upstream))):
        return None
    return (
        "Its values are right, but its gradient is not, so it could not learn. Keep to torch, without "
        ".item(), .detach() or NumPy, and write x = x + y: x += y overwrites what backward needs."
    )


def _reference(blank: Blank, mistakes: tuple[str, ...], arguments: Any) -> Tensor:
    return torch.as_tensor(blank.reference(mistakes, *arguments)).double()


def _copied(arguments: tuple[Any, ...]) -> list[Any]:
    """Copy the arguments. Each tensor gets gradients but is not a leaf, so it may be changed in place."""

    def copy(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.detach().requires_grad_(value.is_floating_point()).clone()
        return value.copy() if isinstance(value, list) else value

    return list(map(copy, arguments))


def _differentiable(arguments: list[Any]) -> list[Tensor]:
    return [each for each in arguments if isinstance(each, Tensor) and each.requires_grad]


def _close(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found, expected, rtol=1e-3, atol=1e-4 * float(expected.detach().abs().max()))


def _shape(values: Tensor) -> str:
    if values.dim() == 1:
        return f"a row of {len(values)}"
    return f"the shape {tuple(values.shape)}" if values.dim() else "one number"


def _about(blank: Blank, arguments: list[Any]) -> str:
    shapes = ", ".join(str(tuple(each.shape)) for each in arguments if isinstance(each, Tensor))
    return f"It was given tensors of {shapes}. {blank.shape_hint}" if shapes else ""
