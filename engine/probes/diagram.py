"""List a model's layers in order, with their shapes and sizes, without allocating its weights."""

import copy
import itertools
import re
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn

from engine.config import ModelSettings
from engine.errors import UserError
from engine.factory import floats_per_token, layer_sizes, parameter_count, skeleton
from engine.models.base import LanguageModel, evaluating
from engine.pictures import Box, Diagram
from engine.probes import recording
from engine.probes.recording import ACTIVATIONS, HELPER, Recorder
from engine.probes.trace import named_layers

# Above these limits, even one forward pass would be too slow.
MOST_PARAMETERS, MOST_FLOATS, MOST_LAYERS = 200_000_000, 5_000_000, 2000
FEW_TOKENS = (7, 11, 13, 17)  # the input lengths that `_traced_boxes` chooses from
SUM = "A residual connection: adds the last result to the residual stream."
REPEAT = re.compile(r"\.\d+(?=\.|$)")  # the block number in a name such as blocks.3.mlp


def draw_model(settings: ModelSettings, vocab_size: int) -> Diagram:
    model, total = skeleton(settings, vocab_size), parameter_count(settings, vocab_size)
    is_small = total <= MOST_PARAMETERS and floats_per_token(settings, vocab_size, 1) <= MOST_FLOATS
    boxes = [Box(name, (), size, "") for name, size in layer_sizes(settings, vocab_size)]
    if is_small and len(named_layers(model)) <= MOST_LAYERS:
        with suppress(UserError), torch.random.fork_rng(devices=[]):  # A user's code may fail on zeros.
            boxes = _merge_repeats(_traced_boxes(_zero_weight_copy(model)))
    about = "A score for each token that could come next. Softmax turns them into probabilities."
    logits = (model.context, vocab_size) if model.sequential else (vocab_size,)
    tokens = Box("tokens", (model.context,), 0, "The text, as numbers: all that the model sees.")
    rest = total - sum(box.parameters for box in boxes)  # parameters in no layer, such as n-gram counts
    last = boxes[-1] if boxes else tokens
    if last.shape == logits and last.parameters and not rest:  # The last layer gives the logits.
        boxes[-1] = replace(last, about=f"The logits. {last.about}")
    else:
        boxes.append(Box("logits", logits, rest, about))
    return Diagram((tokens, *boxes), model.sequential)


def _zero_weight_copy(model: LanguageModel) -> LanguageModel:
    """Return a CPU copy whose weights are views of one zero. It runs much faster than a meta-device model."""
    zeros: dict[int, object] = {}
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        if isinstance(tensor, nn.Parameter):
            zero = torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)
            zeros[id(tensor)] = nn.Parameter(zero, requires_grad=False)
        elif tensor.is_meta:
            zeros[id(tensor)] = torch.zeros(tensor.shape, dtype=tensor.dtype)
    try:
        return copy.deepcopy(model, zeros)
    except (RuntimeError, TypeError) as error:
        raise UserError(str(error)) from None


def _traced_boxes(model: LanguageModel) -> list[Box]:
    """Run one forward pass, and return a box for each layer.

    A sequence model gets only a few tokens. The count is chosen to divide none of the model's sizes, so that
    the time axis can be recognised in each shape.
    """
    sizes = {size for weight in model.parameters() for size in weight.shape} - {model.context}
    few = next((n for n in FEW_TOKENS if all(size % n for size in sizes)), FEW_TOKENS[-1])
    length = min(few, model.context) if model.sequential else model.context
    recorder, counted = Recorder(), set[nn.Parameter]()
    with evaluating(model), recorder.watching(named_layers(model.as_written)):
        model(torch.zeros(1, length, dtype=torch.int64))
    boxes = []
    for record in recorder.records.values():
        layer = record.layer
        weights = set(layer.parameters() if layer else ()) - counted  # Its sublayers are already counted.
        counted |= weights
        shape = tuple(model.context if size == length else size for size in record.values(length)[0])
        is_layer = layer and (
            weights or recording.is_torch_layer(layer) or not model.settings.learns_by_gradient
        )
        if is_layer or record.operation in (*ACTIVATIONS, HELPER):
            boxes.append(Box(record.name, shape, sum(weight.numel() for weight in weights), record.about))
        elif record.operation == "add" and len(shape) < 3:  # Adding an attention mask has 3 axes.
            boxes.append(Box(f"{record.name}.+", shape, 0, record.about if layer else SUM))
    return boxes


def _merge_repeats(boxes: list[Box]) -> list[Box]:
    """Merge identical blocks, so that they are drawn once with a repeat count."""
    alike: dict[object, list[Box]] = {}
    for box in boxes:
        key = REPEAT.sub(".n", box.name, count=1), box.shape, box.parameters, box.about
        alike.setdefault(key, []).append(box)
    return [
        Box(
            REPEAT.sub("", first.name, count=1) if others else first.name,
            first.shape,
            first.parameters * (1 + len(others)),
            first.about,
            repeats=1 + len(others),
        )
        for first, *others in alike.values()
    ]
