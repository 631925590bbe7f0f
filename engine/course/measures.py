"""The measures (such as val_loss) and the formulas that test a lesson's claims. See docs/teaching.md."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from engine.errors import UserError
from engine.events import LrCurve, OverfitReport, SweepRow
from engine.probes.verdict import judge
from engine.runs.history import RunHistory
from engine.sweeps.compare import fit_power_law, points_of
from engine.text import listed, near_miss, shortened

Value = float | str
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.And: all,
    ast.Or: any,
}
MOST_CHARACTERS = 400
SYNTAX_HINT = 'It may hold numbers such as 0.5, "words", measures, + - * /, abs(), comparisons, and, or.'
FINAL_SCORES = (
    "train_loss",
    "val_loss",
    "val_accuracy",
    "val_bits_per_char",
    "val_perplexity",
    "val_lm_loss",
)
INSPECTIONS = (  # These are functions in inspections.py, which need the model itself.
    *("test_loss", "copies", "saturated", "first_saturated", "first_deepest_spread", "vowel_distance"),
    *("induction", "loss_without_induction"),
)
MEMORISED, NOT_GENERALISED = 0.95, 0.3  # thresholds on train accuracy and on validation accuracy
SUDDEN = 0.15  # the length of the short stretch in `_sudden_share`, as a share of the steps


@dataclass(frozen=True)
class Term:
    """A measure in a formula. If the lesson compares several settings, `variant` is the label of one."""

    measure: str
    variant: str | None = None


class Formula:
    """A claim's check, such as `val_loss[2] < val_loss["small"]`. It is parsed, and never run as code."""

    def __init__(self, text: str, labels: Sequence[str]) -> None:
        self._labels = labels
        if len(text) > MOST_CHARACTERS:
            raise UserError(f"It has over {MOST_CHARACTERS} characters. Make it several claims.")
        try:
            self._tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body
        except (SyntaxError, ValueError):
            raise UserError(f"It cannot be read. {SYNTAX_HINT}") from None
        self.terms = tuple(dict.fromkeys(self._terms(self._tree)))
        if not self.terms or not _is_condition(self._tree):
            raise UserError("It must compare a measure with something, as in val_loss < 2.2.")

    def holds(self, values: Mapping[Term, Value]) -> bool:
        """Evaluate the formula. It is false if it divides by zero, or uses < or > on a word and a number."""
        try:
            return bool(self._value(self._tree, values))
        except (ArithmeticError, TypeError):
            return False

    def _terms(self, node: ast.expr) -> Iterator[Term]:
        if term := self._term(node):
            yield term
        else:
            for part in _operands(node):
                yield from self._terms(part)

    def _term(self, node: ast.expr) -> Term | None:
        match node:
            case ast.Name(name):
                return Term(name)
            case ast.Subscript(ast.Name(name), ast.Constant(int(number))) if 1 <= number <= len(self._labels):
                return Term(name, self._labels[number - 1])
            case ast.Subscript(ast.Name(name), ast.Constant(str(label))) if label in self._labels:
                return Term(name, label)
            case ast.Subscript(ast.Name(), ast.Constant(named)):
                known = listed(map(repr, self._labels)) if self._labels else "none"
                hint = near_miss(str(named), self._labels) or f" There are {known}."
                raise UserError(f"There is no variant {named!r}.{hint}")
        return None

    def _value(self, node: ast.expr, values: Mapping[Term, Value]) -> Any:
        if term := self._term(node):
            return values[term]
        parts = [self._value(part, values) for part in _operands(node)]
        match node:
            case ast.Constant(value):
                return value if isinstance(value, str) else float(str(value))
            case ast.Compare(ops=signs):
                return all(OPERATORS[type(s)](*pair) for s, pair in zip(signs, pairwise(parts), strict=True))
            case ast.BoolOp(sign):
                return OPERATORS[type(sign)](parts)
            case ast.BinOp(op=sign) | ast.UnaryOp(sign):
                return OPERATORS[type(sign)](*parts)
        return abs(*parts)


def _operands(node: ast.expr) -> Sequence[ast.expr]:
    match node:
        case ast.Constant(value) if type(value) in (int, float, str):
            return []
        case ast.Compare(left, signs, rest) if all(type(sign) in OPERATORS for sign in signs):
            return [left, *rest]
        case ast.BoolOp(values=parts) | ast.Call(ast.Name("abs"), [_] as parts, []):
            return parts
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            return [left, right]
        case ast.UnaryOp(ast.USub(), part):
            return [part]
    raise UserError(f"{shortened(ast.unparse(node), 40)} is not allowed. {SYNTAX_HINT}")


def _is_condition(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_condition, node.values))
    return isinstance(node, ast.Compare)


def _final(name: str) -> Callable[[RunHistory], float | None]:
    """Return a measure that reads a final score. It gives None if the run stopped or diverged."""
    return lambda history: history.status.metrics.get(name) if history.status.status == "finished" else None


def _step_noise(history: RunHistory) -> float:
    return float(history.curve(points=1000, start=history.step * 9 // 10).single.std())


def _sudden_share(history: RunHistory) -> float | None:
    """Return the largest share of the loss's fall in one short stretch, ignoring the first 10% of steps."""
    scores = [score for score in history.scores("val_loss") if score[0] >= history.step / 10]
    if len(scores) < 3:
        return None
    steps, losses = np.array(scores).T
    later = np.interp(steps + SUDDEN * history.step, steps, losses)
    return float((losses - later).max() / max(losses[0] - losses.min(), 1e-9))


def _memorised_steps(history: RunHistory) -> float:
    scores = [(entry["step"], entry["metrics"]) for entry in history.entries]
    steps = [
        step
        for step, metrics in scores
        if metrics.get("train_accuracy", 0) > MEMORISED and metrics["val_accuracy"] < NOT_GENERALISED
    ]
    return max(steps, default=0) - min(steps, default=0)


def _of_the_model(name: str) -> Callable[[RunHistory], float | None]:
    def measure(history: RunHistory) -> float | None:
        from engine.course import inspections  # This is imported late, since it needs torch.

        figure: float | None = getattr(inspections, name)(history.run)
        return figure

    return measure


OF_A_RUN: dict[str, Callable[[RunHistory], Value | None]] = {
    **{name: _final(name) for name in FINAL_SCORES},
    "first_loss": lambda history: next((loss for _, loss in history.scores("val_loss")), None),
    "best_loss": lambda history: min((loss for _, loss in history.scores("val_loss")), default=None),
    "guessing": lambda history: history.levels.get("guessing"),  # `levels` holds the baseline scores.
    "bigram": lambda history: history.status.levels.get("bigram"),
    "base": lambda history: history.levels.get("base"),  # the pretrained model's score before fine-tuning
    "majority": lambda history: history.status.baselines.get("majority_accuracy"),
    "verdict": lambda history: judge(history).name,
    "steps": lambda history: history.step,
    "parameters": lambda history: history.status.parameters,
    "kilobytes": lambda history: history.run.checkpoint_file().stat().st_size / 1000,
    "step_noise": _step_noise,
    "sudden_share": _sudden_share,
    "memorised_steps": _memorised_steps,
    **{name: _of_the_model(name) for name in INSPECTIONS},
}


def _of_the_power_law(name: str) -> Callable[[Sequence[SweepRow]], float | None]:
    return lambda rows: getattr(fit_power_law(points_of(rows)), name, None)


OF_A_COMPARISON = {name: _of_the_power_law(name) for name in ("exponent", "r_squared")}
OF_THE_LR_FINDER: dict[str, Callable[[LrCurve], Value | None]] = {
    "suggested_lr": lambda curve: curve.suggested_lr,
    "first_loss": lambda curve: curve.losses[0] if curve.losses else None,
    "best_loss": lambda curve: min(curve.losses, default=None),
    "last_loss": lambda curve: curve.losses[-1] if curve.losses else None,
}
OF_THE_OVERFIT_CHECK: dict[str, Callable[[OverfitReport], Value | None]] = {
    "last_loss": lambda report: report.loss,
    "floor": lambda report: report.floor,  # the lowest loss that is possible on the examples
}
