"""Comparing a learner's function with the real thing, on random inputs."""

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
Slips = Collection[str]
Case = tuple[tuple[Any, ...], str]  # arguments, and what to suspect if they give inf or nan
MOST_SLIPS = 3  # at once, that can still be named


@dataclass(frozen=True)
class Blank:
    function: str  # its name in the learner's file
    cases: Callable[[], Iterator[Case]]
    reference: Callable[..., Any]  # takes the slips to make, and then a case's arguments

    @property
    def hints(self) -> Mapping[str, str]:
        """For each slip."""
        return HINTS[self.function]["slips"]

    @property
    def shape_hint(self) -> str:
        return HINTS[self.function]["shape"]


def _forward(
    slips: Slips, tokens: Tensor, table: Tensor, W1: Tensor, b1: Tensor, W2: Tensor, b2: Tensor
) -> Tensor:
    x = F.embedding(tokens, table)
    x = (x.mT if "interleaved" in slips else x).flatten(1)
    function = F.relu if "relu" in slips else torch.clone if "linear" in slips else torch.tanh
    h = function(x @ W1) + b1 if "late bias" in slips else function(x @ W1 + b1 * ("no b1" not in slips))
    logits = h @ W2 + b2 * ("no b2" not in slips)
    return logits.softmax(-1) if "softmax" in slips else logits.tanh() if "last tanh" in slips else logits


def _forward_cases() -> Iterator[Case]:
    B, T, V, C, H = 6, 3, 11, 4, 7
    weights = (torch.randn(shape) / 2 for shape in ((V, C), (T * C, H), (H,), (H, V), (V,)))
    yield (torch.randint(V, (B, T)), *weights), "Nothing here needs a logarithm or a division."


def _cross_entropy(slips: Slips, logits: Tensor, targets: Tensor) -> Tensor:
    logits = logits.softmax(1) if "twice" in slips else logits
    logs = logits if "raw" in slips else logits.log_softmax(0 if "columns" in slips else 1)
    logs = logs.exp() if "no log" in slips else logs / math.log(2) if "bits" in slips else logs
    losses = -logs[:, targets] if "all rows" in slips else F.nll_loss(logs, targets, reduction="none")
    loss = losses.sum() if "sum" in slips else losses.mean()
    return -loss if "sign" in slips else loss


def _cross_entropy_cases() -> Iterator[Case]:
    yield (
        (2 * torch.randn(6, 11), torch.randint(11, (6,))),
        "Take the logarithm of probabilities, not of logits.",
    )
    hint = "exp(200) overflows. Subtract each row's largest logit first: its probabilities stay the same."
    yield (2 * torch.randn(9, 5) + 200 * torch.randn(9, 1).sign(), torch.randint(5, (9,))), hint


def _rates(slips: Slips, low: float, high: float, count: int) -> Tensor:
    if "linear" in slips:
        return torch.linspace(low, high, count)
    ends = (low, high) if "ends" in slips else (math.log10(low), math.log10(high))
    exponents = torch.linspace(*ends, count + ("short" in slips), dtype=torch.float64)[:count]
    return exponents if "exponents" in slips else 10**exponents


def _rates_cases() -> Iterator[Case]:
    for count in (5, 12):
        yield (
            (10 ** -(2 + float(torch.rand(()))), 1 + float(torch.rand(())), count),
            "Mind the logarithm of 0.",
        )


def _pick(slips: Slips, rates: list[float], losses: list[float]) -> float:
    place = losses.index(max(losses) if "highest" in slips else min(losses))
    chosen = place if "place" in slips else losses[place] if "loss" in slips else rates[place]
    return chosen if "whole" in slips else chosen / 10


def _pick_cases() -> Iterator[Case]:
    for lowest in (6, 3):
        losses = 2 + 0.1 * (torch.arange(9) - lowest).abs() + 0.01 * torch.rand(9)
        yield (torch.logspace(-3, 1, 9).tolist(), losses.tolist()), "Return one of the rates, divided by 10."


def _batch_norm(slips: Slips, x: Tensor, gain: Tensor, shift: Tensor, eps: float) -> Tensor:
    over = (0, 1) if "everything" in slips else (1,) if "units" in slips else (0,)
    variance = x.var(over, correction=int("unbiased" in slips), keepdim=True)
    eps *= "no eps" not in slips
    deviation = variance.sqrt() + eps if "late eps" in slips else (variance + eps).sqrt()
    scale = variance + eps if "no root" in slips else deviation
    normal = (x - x.mean(over, keepdim=True) * ("no mean" not in slips)) / scale
    if "bare" in slips:
        return normal
    return gain * (normal + shift) if "early shift" in slips else gain * normal + shift


def _batch_norm_cases() -> Iterator[Case]:
    x = torch.randn(6, 11) * torch.logspace(-1, 0.5, 11) + torch.randn(11)
    yield (
        (x, torch.randn(11), torch.randn(11), 0.01),
        "Take the root of the variance, which is never negative.",
    )


def _attention(slips: Slips, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    T, D = q.shape[1:]
    scores = k @ q.mT if "swapped" in slips else q @ k.mT
    scores = scores / (1 if "no scale" in slips else D if "no root" in slips else math.sqrt(D))
    hidden = torch.ones(T, T, dtype=torch.bool).triu(1)
    hidden = hidden.T if "past" in slips else hidden
    if "no mask" not in slips and "late mask" not in slips:
        scores = scores.masked_fill(hidden, 0 if "zeros" in slips else -math.inf)
    weights = scores.softmax(1 if "columns" in slips else 2)
    return (weights.masked_fill(hidden, 0) if "late mask" in slips else weights) @ v


def _attention_cases() -> Iterator[Case]:
    hint = "A row of nothing but -inf has no softmax. A position may see itself, so leave the diagonal in."
    for shape in ((2, 5, 8), (3, 7, 3)):
        yield (torch.randn(shape), torch.randn(shape), torch.randn(shape)), hint


def _block(slips: Slips, x: Tensor, *layers: Callable[[Tensor], Tensor]) -> Tensor:
    norm1, attention, norm2, mlp = layers
    halves, start = [(norm1, attention), (norm1 if "one norm" in slips else norm2, mlp)], x
    for number, (norm, layer) in enumerate(reversed(halves) if "order" in slips else halves):
        read = start if "parallel" in slips else x
        change = layer(read if "post" in slips or "no norm" in slips else norm(read))
        kept = norm(x) if "normed sum" in slips else start if "old sum" in slips and number else x
        x = change if "no sum" in slips else kept + change
        x = norm(x) if "post" in slips else x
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
    """`call` runs their code, and reports its errors together with the given sentence."""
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
        theirs = torch.as_tensor(answer).double()
    except (TypeError, ValueError, RuntimeError):
        return (
            "It returns nothing." if answer is None else f"It returns a {type(answer).__name__}, not numbers."
        )
    right = _reference(blank, (), arguments)
    if theirs.shape != right.shape:
        return f"It returns {_shape(theirs)}, where {_shape(right)} is wanted. {blank.shape_hint}"
    if not theirs.isfinite().all():
        return f"It gives inf or nan. {if_not_finite}"
    for slips in _ever_more_slips(blank):
        own = _copied(arguments)
        if _close(theirs, expected := _reference(blank, slips, own)):
            hints = " ".join(filter(None, (blank.hints[slip] for slip in slips)))
            return hints or _gradient_problem(theirs, given, expected, own)
    worst = (theirs - right).abs().argmax()
    found, wanted = theirs.detach().flatten()[worst], right.flatten()[worst]
    return (
        f"On random inputs it gives {found:.4g} where {wanted:.4g} is right. Go through its docstring again."
    )


def _ever_more_slips(blank: Blank) -> Iterator[tuple[str, ...]]:
    for count in range(MOST_SLIPS + 1):
        yield from combinations(blank.hints, count)


def _gradient_problem(theirs: Tensor, given: list[Any], expected: Tensor, own: list[Any]) -> str | None:
    if not expected.requires_grad:
        return None
    upstream = torch.randn_like(expected)
    try:
        found = torch.autograd.grad(theirs, _learning(given), upstream)
    except RuntimeError:
        found = ()
    if found and all(map(_close, found, torch.autograd.grad(expected, _learning(own), upstream))):
        return None
    return (
        "Its values are right, but its gradient is not, so it could not learn. Keep to torch, without "
        ".item(), .detach() or NumPy, and write x = x + y: x += y overwrites what backward needs."
    )


def _reference(blank: Blank, slips: tuple[str, ...], arguments: Any) -> Tensor:
    return torch.as_tensor(blank.reference(slips, *arguments)).double()


def _copied(arguments: tuple[Any, ...]) -> list[Any]:
    """They have gradients, but are no leaves, which torch would not let the learner change in place."""

    def copy(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.detach().requires_grad_(value.is_floating_point()).clone()
        return value.copy() if isinstance(value, list) else value

    return list(map(copy, arguments))


def _learning(arguments: list[Any]) -> list[Tensor]:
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
