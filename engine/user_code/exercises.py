"""Comparing a learner's function with the real thing, on random inputs."""

from collections.abc import Callable, Iterator
from itertools import combinations
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from engine.errors import WrongAnswerError
from engine.user_code.mistakes import BLANKS, Blank, Case

MOST_SLIPS = 3  # at once, that can still be named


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
