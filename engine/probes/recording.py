"""Record one forward pass: each layer's output, the operations between layers, and their source lines.

Forward hooks see the layers. A `TorchFunctionMode` sees every operation, and so knows where each tensor was
made. The model needs no support for this, so a user's model works too.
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
    nn.BatchNorm1d: "Gives each unit a set mean and variance, using statistics of the training batches.",
    (nn.LayerNorm, nn.RMSNorm): "Normalises each row, so that its numbers have a set scale.",
    nn.RNNBase: "Reads a token at a time, and gives its state after each.",
    nn.MultiheadAttention: "Each position takes a weighted mean of what the others offer.",
}
# A layer with one of these conventional names is described by its name, and not by its class.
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
    "cat": "The earlier results, concatenated.",
    "stack": "The result at every position, one above another.",
    "flatten": "The rows laid side by side, as one long row.",
    "getitem": "A slice: only the positions and the units that the next layer needs.",
    "pad": "The same numbers, with padding added.",
    **dict.fromkeys(REARRANGING, "The same numbers, rearranged."),
}
PROJECT = Path(__file__).parents[2]
SKIPPED_FILES = (str(Path(torch.__file__).parent), __file__, str(PROJECT / "engine" / "fast" / "kernels.py"))
PASSES_THROUGH = (nn.Dropout, nn.Identity)  # These do nothing outside training.
UNREMARKABLE = ("unbind", "zeros", "new_zeros", "full", "where", "unsqueeze")  # operations not shown
ACTIVATIONS = ("tanh", "sigmoid", "relu", "gelu", "silu")
# The result of one of these operations is named after the operation, and not after its variable.
INLINE = {"cat": "joined", "getitem": "picked"} | {name: name for name in ACTIVATIONS}
ASSIGNMENT = re.compile(r"\s*(\w+) [+*]?= ")
UNNAMED = re.compile(r"\.(function|\d+)$")  # a layer whose name does not say what it is
HELPER = "helper"  # the operation name for a call to a plain function in the model's code
MOST_ROWS, MOST_COLUMNS, MOST_LINES = 32, 256, 15


def is_torch_layer(layer: nn.Module) -> bool:
    """Return whether this is one of torch's own layers, or a subclass of one."""
    classes = (each for each in type(layer).__mro__ if each not in (nn.Module, object))
    return any(each.__module__.startswith("torch.") for each in classes)


def function_of(layer: nn.Module) -> str | None:
    """Return "tanh", "relu" and so on for a layer that only applies that function, or else None."""
    names = (each.__name__.lower() for each in type(layer).__mro__)
    return next((name for name in names if name in BY_OPERATION), None) if is_torch_layer(layer) else None


def describe_layer(name: str, layer: nn.Module) -> str:
    if not is_torch_layer(layer):
        written = (each for each in type(layer).__mro__ if not each.__module__.startswith("engine.fast."))
        docstring = next(written).__doc__
        return first_line(docstring) or f"What {type(layer).__name__} returns."
    if isinstance(layer, nn.Linear | nn.Embedding) and name in BY_NAME:
        return BY_NAME[name]
    if function := function_of(layer):
        return BY_OPERATION[function]
    known = (about for classes, about in BY_CLASS.items() if isinstance(layer, classes))
    return next(known, f"torch's {type(layer).__name__}.")


def describe_operation(name: str, operation: str) -> str:
    by_name = BY_NAME.get(name) if name in ("q", "k", "v", "scores") else None
    return by_name or BY_OPERATION.get(operation, f"The result of {operation}.")


def first_line(docstring: object) -> str:
    return inspect.cleandoc(docstring).partition("\n")[0] if isinstance(docstring, str) else ""


@dataclass(frozen=True)
class Place:
    code: CodeType
    line: int

    def source(self, names: Mapping[str, str]) -> Source:
        """Return the lines around this one. `names` gives display names for files outside the project."""
        file, first = self.code.co_filename, self.code.co_firstlineno
        last = max(line for _, _, line in self.code.co_lines() if line)
        first = max(first, min(self.line - MOST_LINES // 2, last - MOST_LINES + 1))
        lines = [linecache.getline(file, n).rstrip() for n in range(first, min(last + 1, first + MOST_LINES))]
        indent = min((len(line) - len(line.lstrip()) for line in lines if line), default=0)
        path = Path(file)
        ours = path.relative_to(PROJECT).as_posix() if path.is_relative_to(PROJECT) else path.name
        return Source(names.get(file, ours), first, tuple(line[indent:] for line in lines), self.line)


@dataclass
class RecordedStage:
    """One stage of the forward pass, with a sample of its values."""

    name: str
    about: str  # a description for the user
    place: Place  # the line of code that produced it
    layer: nn.Module | None  # the layer that produced it, if any
    operation: str = ""  # the last operation that produced it; empty for a torch layer
    shape: tuple[int, ...] = ()  # without the batch axis
    calls: list[Tensor] = field(default_factory=list)  # the cropped values of each call

    def values(self, length: int) -> tuple[tuple[int, ...], Tensor]:
        """Return the shape and the values. A layer that is called once per token gets a row per call."""
        if len(self.calls) == length > 1 and len(self.shape) == 1:
            return (length, *self.shape), torch.stack(self.calls[-MOST_ROWS:])
        return self.shape, self.calls[-1]


class Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.records: dict[object, RecordedStage] = {}  # in the order of the forward pass
        self._origins: Any = WeakIdKeyDictionary()  # maps each tensor to the (operation, Place) that made it
        self._recorded: Any = WeakIdKeyDictionary()  # the tensors that already have a stage
        self._is_copying = False  # This is true while the recorder runs torch operations of its own.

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
                    self._origins[tensor] = self._origin_of_matmul(operation, args) or (operation, _caller())
        return result

    def _origin_of_matmul(self, operation: str, args: Any) -> tuple[str, Place] | None:
        """If this only reshapes an unrecorded matrix product, return the product's origin instead."""
        if operation in REARRANGING and args and self._is_new(args[0]):
            origin: tuple[str, Place] = self._origins[args[0]]
            return origin if origin[0] == "matmul" else None
        return None

    def record_logits(self, logits: Tensor) -> None:
        """Record the logits, which are either the last layer's output or computed after it."""
        about = "A score for each possible answer. Only their differences matter."
        last = next(reversed(self.records.values()), None)
        if last and logits in self._recorded:
            last.about = f"The logits. {last.about}"
        else:
            self._keep("logits", RecordedStage("logits", about, self._origins[logits][1], None), logits)

    def _before(self, name: str, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        """Before a layer runs, record as a stage each of its inputs that was computed between layers."""
        own = not is_torch_layer(layer)  # The layer is defined by this project or by the user.
        arguments = list(inspect.signature(layer.forward).parameters) if own else []
        for number, tensor in enumerate(inputs):
            if not self._is_new(tensor) or self._origins[tensor][0] in UNREMARKABLE:
                continue
            operation, place = self._origins[tensor]
            line = linecache.getline(place.code.co_filename, place.line)
            # On the line that calls the layer, the assigned variable is its output, and not this input.
            assigned = place != _caller() and ASSIGNMENT.match(line)
            variable = assigned[1] if assigned else operation
            if number < len(arguments):
                variable = arguments[number]
            elif not own:
                variable = INLINE.get(operation, variable)
            about = describe_operation(variable, operation)
            if "self" not in place.code.co_varnames and not own and "<" not in place.code.co_name:
                variable = place.code.co_name  # A helper function made it, so use its name and docstring.
                about, operation = first_line(place.code.co_consts[0]) or about, HELPER
            owner = name if own else name.rpartition(".")[0]
            record = RecordedStage(f"{owner}.{variable}".lstrip("."), about, place, None, operation)
            self._keep((name, number, place), record, tensor)

    def _after(self, name: str, layer: nn.Module, inputs: object, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        is_leaf = is_torch_layer(layer) and not isinstance(layer, nn.Sequential)
        is_worth_showing = self._is_new(output) or (is_leaf and _is_float_array(output))
        if isinstance(layer, PASSES_THROUGH) or not is_worth_showing:
            return
        place = _caller() if is_leaf else self._origins[output][1]
        about = describe_layer(name.rpartition(".")[2], layer)
        if UNNAMED.search(name) and (function := function_of(layer)):
            name = f"{name.removesuffix('.function')}.{function}"
        operation = "" if is_leaf else self._origins[output][0]
        self._keep((name, place), RecordedStage(name, about, place, layer, operation), output)

    def _is_new(self, value: object) -> bool:
        return _is_float_array(value) and value in self._origins and value not in self._recorded

    def _keep(self, key: object, record: RecordedStage, tensor: Tensor) -> None:
        self._is_copying = True
        self._recorded[tensor] = True
        example = tensor[0] if len(tensor) == 1 and tensor.dim() > 1 else tensor
        record = self.records.setdefault(key, record)
        record.shape = tuple(example.shape)
        record.calls.append(_cropped(example).to("cpu", torch.float32, copy=True))
        self._is_copying = False


def _is_float_array(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.dim() > 0


def _cropped(values: Tensor) -> Tensor:
    """Crop a tensor to its last positions, which are nearest to the prediction, and its first units."""
    if values.dim() == 1:
        return values[: MOST_ROWS * MOST_COLUMNS]
    is_square = values.dim() > 2 and values.shape[-1] == values.shape[-2]
    return values[..., -MOST_ROWS:, -MOST_ROWS:] if is_square else values[..., -MOST_ROWS:, :MOST_COLUMNS]


def _caller() -> Place:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(SKIPPED_FILES):
        frame = frame.f_back
    return Place(frame.f_code, frame.f_lineno)
