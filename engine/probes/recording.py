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
from engine.probes import captions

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
        if operation in captions.REARRANGING and args and self._is_new(args[0]):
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
        own = not captions.is_torchs(layer)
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
            about = captions.of_operation(variable, operation)
            if "self" not in place.code.co_varnames and not own and "<" not in place.code.co_name:
                variable = place.code.co_name  # a helper function, which says best what it does
                about, operation = captions.first_line(place.code.co_consts[0]) or about, HELPER
            owner = name if own else name.rpartition(".")[0]
            record = Record(f"{owner}.{variable}".lstrip("."), about, place, None, operation)
            self._keep((name, number, place), record, tensor)

    def _after(self, name: str, layer: nn.Module, inputs: object, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        is_leaf = captions.is_torchs(layer) and not isinstance(layer, nn.Sequential)
        if isinstance(layer, PASSES_THROUGH) or not (
            self._is_new(output) or (is_leaf and _has_numbers(output))
        ):
            return
        place = _caller() if is_leaf else self._origins[output][1]
        about = captions.of_layer(name.rpartition(".")[2], layer)
        if UNNAMED.search(name) and (function := captions.function_of(layer)):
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
