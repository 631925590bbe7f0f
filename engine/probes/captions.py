"""One line on what a layer or an operation does, for the diagram and the trace."""

import inspect

from torch import nn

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
