"""Watching one forward pass: what each layer gives, what happens between layers, and on which line.

Hooks see the layers. A torch function mode sees every operation, and so knows where any tensor was made.
Nothing is asked of the model, so this works for a user's too.
"""

import inspect
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from engine.pictures import Source

BY_CLASS: dict[type[nn.Module] | tuple[type[nn.Module], ...], str] = {
    nn.Embedding: "Looks up a learned row of numbers for each token.",
    nn.Linear: "Each unit is a learned, weighted sum of all its inputs.",
    nn.Conv1d: "The same weighted sums at every position, each over a few neighbours.",
    nn.BatchNorm1d: "Gives each unit a set mean and spread, by the statistics of the training batches.",
    (nn.LayerNorm, nn.RMSNorm): "Gives each row's numbers a set spread, whatever their size was.",
    nn.RNNBase: "Reads a token at a time, and gives its state after each.",
    nn.MultiheadAttention: "Each position takes a weighted mean of what the others offer.",
}
# The usual names in this field, which mean more than the layer's class does.
BY_NAME = {
    "position": "Looks up a learned row for each position, so that order can matter.",
    "qkv": "Makes each position's query, key and value: three weighted sums of its numbers.",
    "q": "The queries: what each position seeks, for each head.",
    "k": "The keys: what each position offers, for each head.",
    "v": "The values: what each position passes on to those that attend to it.",
    "scores": "How well each key (column) suits each query (row). The future is masked with -inf.",
    "out": "Mixes what the heads have gathered.",
    "up": "Widens each position into hidden units, each a weighted sum.",
    "down": "Narrows the hidden units back to the model's width.",
    "gates": "Weighted sums of the token and the state, which a sigmoid then turns into gates.",
    "candidate": "Weighted sums that propose what the state might become.",
    "output": "A weighted sum for each token that could come next.",
}
REARRANGING = ("view", "reshape", "transpose", "permute", "squeeze", "unsqueeze", "view_as", "contiguous")
BY_OPERATION = {
    "tanh": "Squashes each number to between -1 and 1.",
    "sigmoid": "Squashes each number to between 0 and 1.",
    "relu": "Keeps what is above zero, and makes the rest zero.",
    "gelu": "Keeps what is well above zero, and fades the rest to zero.",
    "softmax": "Turns each row of scores into weights that add up to 1.",
    "add": "A sum, number by number.",
    "sub": "A difference, number by number.",
    "mul": "A product, number by number.",
    "matmul": "A matrix product: each row becomes a weighted sum of rows.",
    "mean": "A mean, which forgets where each part stood.",
    "sum": "A sum over positions, or over those that a mask picks.",
    "cat": "Those before it, side by side.",
    "stack": "The result at every position, one above another.",
    "flatten": "The rows laid side by side, as one long row.",
    "getitem": "What goes on from here: the positions and the units that the next layer needs.",
    "pad": "The same numbers, with padding added.",
    **dict.fromkeys(REARRANGING, "The same numbers, rearranged."),
}
PROJECT = Path(__file__).parents[2]
PLUMBING = (str(Path(torch.__file__).parent), __file__, str(PROJECT / "engine" / "models" / "kernels.py"))
PASSES_THROUGH = (nn.Dropout, nn.Identity)  # outside training
UNREMARKABLE = ("unbind", "zeros", "new_zeros", "full", "where", "unsqueeze")
ACTIVATIONS = ("tanh", "sigmoid", "relu", "gelu", "silu")
# These say more than the name of the variable that holds the result.
INLINE = {"cat": "joined", "getitem": "picked"} | {name: name for name in ACTIVATIONS}
ASSIGNMENT = re.compile(r"\s*(\w+) [+*]?= ")
UNNAMED = re.compile(r"\.(function|\d+)$")  # a layer whose name does not say what it is
HELPER = "helper"  # as an operation: a function of the model's own
MOST_ROWS, MOST_COLUMNS, MOST_LINES = 32, 256, 15


def is_torchs(layer: nn.Module) -> bool:
    """One of torch's own layers, or a faster form of one."""
    classes = (each for each in type(layer).__mro__ if each not in (nn.Module, object))
    return any(each.__module__.startswith("torch.") for each in classes)


def function_of(layer: nn.Module) -> str | None:
    """tanh, relu and so on, for a layer that is only that."""
    names = (each.__name__.lower() for each in type(layer).__mro__)
    return next((name for name in names if name in BY_OPERATION), None) if is_torchs(layer) else None


def of_layer(name: str, layer: nn.Module) -> str:
    if not is_torchs(layer):
        written = (each for each in type(layer).__mro__ if not each.__module__.startswith("engine.fast."))
        docstring = next(written).__doc__
        return first_line(docstring) or f"What {type(layer).__name__} returns."
    if isinstance(layer, nn.Linear | nn.Embedding) and name in BY_NAME:
        return BY_NAME[name]
    if function := function_of(layer):
        return BY_OPERATION[function]
    known = (about for classes, about in BY_CLASS.items() if isinstance(layer, classes))
    return next(known, f"torch's {type(layer).__name__}.")


def of_operation(name: str, operation: str) -> str:
    by_name = BY_NAME.get(name) if name in ("q", "k", "v", "scores") else None
    return by_name or BY_OPERATION.get(operation, f"The result of {operation}.")


def first_line(docstring: object) -> str:
    return inspect.cleandoc(docstring).partition("\n")[0] if isinstance(docstring, str) else ""


@dataclass(frozen=True)
class Place:
    code: CodeType
    line: int

    def source(self, names: Mapping[str, str]) -> Source:
        """The function around it. `names` says what to call a file that is not one of ours."""
        file, first = self.code.co_filename, self.code.co_firstlineno
        last = max(line for _, _, line in self.code.co_lines() if line)
        first = max(first, min(self.line - MOST_LINES // 2, last - MOST_LINES + 1))
        lines = [linecache.getline(file, n).rstrip() for n in range(first, min(last + 1, first + MOST_LINES))]
        indent = min((len(line) - len(line.lstrip()) for line in lines if line), default=0)
        ours = (
            Path(file).relative_to(PROJECT).as_posix()
            if Path(file).is_relative_to(PROJECT)
            else Path(file).name
        )
        return Source(names.get(file, ours), first, tuple(line[indent:] for line in lines), self.line)


@dataclass
class Record:
    name: str
    about: str
    place: Place
    layer: nn.Module | None  # whose output it is, if it is one's
    operation: str = ""  # the last that went into it, unless a layer of torch's made it
    shape: tuple[int, ...] = ()  # without the batch
    calls: list[Tensor] = field(default_factory=list)  # a corner of the values; a recurrent cell has several

    def values(self, length: int) -> tuple[tuple[int, ...], Tensor]:
        """With its shape. What was called once for each token is put together, a row for each."""
        if len(self.calls) == length > 1 and len(self.shape) == 1:
            return (length, *self.shape), torch.stack(self.calls[-MOST_ROWS:])
        return self.shape, self.calls[-1]


class Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.records: dict[object, Record] = {}  # in order
        self._origins: Any = WeakIdKeyDictionary()
        self._recorded: Any = WeakIdKeyDictionary()
        self._is_copying = False

    @contextmanager
    def watching(self, layers: Mapping[str, nn.Module]) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, layer in layers.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(self._before, name)))
                hooks.enter_context(layer.register_forward_hook(partial(self._after, name)))
            hooks.enter_context(self)
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._is_copying:
            operation = getattr(func, "__name__", "").strip("_")
            for tensor in result if isinstance(result, tuple) else [result]:
                is_untouched = args and tensor is args[0] and not func.__name__.endswith("_")
                if isinstance(tensor, Tensor) and not is_untouched:
                    self._origins[tensor] = self._unseen_product(operation, args) or (operation, _caller())
        return result

    def _unseen_product(self, operation: str, args: Any) -> tuple[str, Place] | None:
        """The origin of a matrix product that is only being rearranged. It is the product that matters."""
        if operation in REARRANGING and args and self._is_new(args[0]):
            origin: tuple[str, Place] = self._origins[args[0]]
            return origin if origin[0] == "matmul" else None
        return None

    def conclude(self, logits: Tensor) -> None:
        """They may be the last layer's output, or made after it."""
        about = "A score for each possible answer. Only their differences matter."
        last = next(reversed(self.records.values()), None)
        if last and logits in self._recorded:
            last.about = f"The logits. {last.about}"
        else:
            self._keep("logits", Record("logits", about, self._origins[logits][1], None), logits)

    def _before(self, name: str, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        """Whatever it is given that no layer made is a stage of its own."""
        own = not is_torchs(layer)
        arguments = list(inspect.signature(layer.forward).parameters) if own else []
        for number, tensor in enumerate(inputs):
            if not self._is_new(tensor) or self._origins[tensor][0] in UNREMARKABLE:
                continue
            operation, place = self._origins[tensor]
            line = linecache.getline(place.code.co_filename, place.line)
            # On the layer's own line, what is assigned is its output.
            assigned = place != _caller() and ASSIGNMENT.match(line)
            variable = (
                arguments[number] if number < len(arguments) else assigned[1] if assigned else operation
            )
            variable = INLINE.get(operation, variable) if not own else variable
            about = of_operation(variable, operation)
            if "self" not in place.code.co_varnames and not own and "<" not in place.code.co_name:
                variable = place.code.co_name  # a helper function, which says best what it does
                about, operation = first_line(place.code.co_consts[0]) or about, HELPER
            owner = name if own else name.rpartition(".")[0]
            record = Record(f"{owner}.{variable}".lstrip("."), about, place, None, operation)
            self._keep((name, number, place), record, tensor)

    def _after(self, name: str, layer: nn.Module, inputs: object, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        is_leaf = is_torchs(layer) and not isinstance(layer, nn.Sequential)
        if isinstance(layer, PASSES_THROUGH) or not (
            self._is_new(output) or (is_leaf and _has_numbers(output))
        ):
            return
        place = _caller() if is_leaf else self._origins[output][1]
        about = of_layer(name.rpartition(".")[2], layer)
        if UNNAMED.search(name) and (function := function_of(layer)):
            name = f"{name.removesuffix('.function')}.{function}"
        operation = "" if is_leaf else self._origins[output][0]
        self._keep((name, place), Record(name, about, place, layer, operation), output)

    def _is_new(self, value: object) -> bool:
        return _has_numbers(value) and value in self._origins and value not in self._recorded

    def _keep(self, key: object, record: Record, tensor: Tensor) -> None:
        self._is_copying, self._recorded[tensor] = True, True
        example = tensor[0] if len(tensor) == 1 and tensor.dim() > 1 else tensor
        record = self.records.setdefault(key, record)
        record.shape = tuple(example.shape)
        record.calls.append(_corner(example).to("cpu", torch.float32, copy=True))
        self._is_copying = False


def _has_numbers(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.dim() > 0


def _corner(values: Tensor) -> Tensor:
    """The last positions, which are nearest to the prediction, and the first units."""
    if values.dim() == 1:
        return values[: MOST_ROWS * MOST_COLUMNS]
    is_pairs = values.dim() > 2 and values.shape[-1] == values.shape[-2]
    return values[..., -MOST_ROWS:, -MOST_ROWS:] if is_pairs else values[..., -MOST_ROWS:, :MOST_COLUMNS]


def _caller() -> Place:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(PLUMBING):
        frame = frame.f_back
    return Place(frame.f_code, frame.f_lineno)
