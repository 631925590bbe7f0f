"""A claim's check, such as `val_loss["MLP"] < bigram - 0.2`. It is read as Python, and never run as that."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from engine.errors import UserError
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
FORMS = 'It may hold numbers such as 0.5, "words", measures, + - * /, abs(), comparisons, and, or.'


@dataclass(frozen=True)
class Term:
    """A measure, and in a comparison the variant that it is taken of."""

    measure: str
    variant: str | None = None


class Formula:
    def __init__(self, text: str, labels: Sequence[str]) -> None:
        """A variant is named by its label, or by its number from 1."""
        self._labels = labels
        if len(text) > MOST_CHARACTERS:
            raise UserError(f"It has over {MOST_CHARACTERS} characters. Make it several claims.")
        try:
            self._tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body
        except (SyntaxError, ValueError):
            raise UserError(f"It cannot be read. {FORMS}") from None
        self.terms = tuple(dict.fromkeys(self._terms(self._tree)))
        if not self.terms or not _is_statement(self._tree):
            raise UserError("It must compare a measure with something, as in val_loss < 2.2.")

    def holds(self, values: Mapping[Term, Value]) -> bool:
        """Not if it comes to a division by zero, or to a word that is compared with a number."""
        try:
            return bool(self._value(self._tree, values))
        except (ArithmeticError, TypeError):
            return False

    def _terms(self, node: ast.expr) -> Iterator[Term]:
        if term := self._term(node):
            yield term
        else:
            for part in _parts(node):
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
                known = (
                    f" There are {listed(map(repr, self._labels))}." if self._labels else " There are none."
                )
                raise UserError(
                    f"There is no variant {named!r}.{near_miss(str(named), self._labels) or known}"
                )
        return None

    def _value(self, node: ast.expr, values: Mapping[Term, Value]) -> Any:
        if term := self._term(node):
            return values[term]
        parts = [self._value(part, values) for part in _parts(node)]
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


def _parts(node: ast.expr) -> Sequence[ast.expr]:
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
    raise UserError(f"{shortened(ast.unparse(node), 40)} is not allowed. {FORMS}")


def _is_statement(node: ast.expr) -> bool:
    return (
        all(map(_is_statement, node.values))
        if isinstance(node, ast.BoolOp)
        else isinstance(node, ast.Compare)
    )
