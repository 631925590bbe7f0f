"""Trace one prediction through the model, stage by stage, with the actual values at each stage."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from engine.data.files.reading import clean
from engine.errors import UserError
from engine.experiment.loaded import LoadedRun
from engine.job import Job
from engine.models.base import SequenceModel, evaluating
from engine.models.mixture import Mixture
from engine.pictures import BlockGuess, Heatmap, Part, Stage, TokenProbabilities, Traced
from engine.probes.ablation import switched_off
from engine.probes.inside import heatmap
from engine.probes.recording import MOST_COLUMNS, RecordedStage, Recorder
from engine.tasks.labels.predict import extract_features
from engine.tasks.labels.sequences import packed

MOST_ANSWERS, MOST_GUESSES = 30, 5
ROW = 32  # A long vector is wrapped into lines of at least this many numbers.
SOFTMAX = "Softmax: each logit becomes exp(logit), as a share of the total."


@dataclass(frozen=True)
class Query:
    """The prediction to trace, which is a next token or a classifier's label."""

    tokens: list[int]  # the whole text, including any tokens after the one to predict
    place: int  # the index of the token to predict
    given: list[int]  # what the model sees
    target: int | None  # the true token at `place`, if the text goes that far
    answer: Callable[[int], str]  # the name of each output
    predict: Callable[[], Tensor]  # the logits, (1, answers)
    read: Callable[[Tensor], Tensor]  # the logits for given hidden states
    layers: dict[str, nn.Module]
    score: Callable[[float], float] | None = None  # For regression, this rescales the output to the label.
    blend: Callable[[Tensor], Tensor] = lambda logits: logits  # This mixes in an n-gram model's logits.


def trace(loaded: LoadedRun, text: str, back: int = 0, off: tuple[Part, ...] = ()) -> Job[Traced]:
    """Trace the prediction after `text`, or `back` tokens earlier. `off` lists heads or blocks to ablate."""
    query = (
        (yield from _label_query(loaded, text))
        if _predicts_labels(loaded)
        else _next_token_query(loaded, text, back)
    )
    model, recorder = loaded.model, Recorder()
    stack = model.stack()
    after_blocks: list[Tensor] = []
    with evaluating(model):
        with switched_off(model, off), ExitStack() as hooks:
            for block in stack.blocks if stack else ():
                hooks.enter_context(block.register_forward_hook(lambda _, __, x: after_blocks.append(x)))
            with recorder.watching(query.layers):
                logits = query.predict()
                recorder.record_logits(logits)
        # The logit lens reads each block's output as if it were the last block's.
        guesses = [query.read(stack.final_norm(x))[0].float().cpu() for x in after_blocks] if stack else []
        unaltered = query.blend(query.predict())[0].float().cpu() if off else None
        blended = query.blend(logits)

    labels = [loaded.tokenizer.label(token) for token in query.given]
    stages = [_tokens_stage(query, labels), *_stages(loaded, recorder, query, labels, logits.cpu())]
    log_probabilities, target = blended[0].float().cpu().log_softmax(-1), query.target
    if query.score:
        best: TokenProbabilities = ((f"score {query.score(float(logits[0, 0])):.3g}", 1.0),)
    else:
        best = _likeliest(log_probabilities, query, MOST_ANSWERS)
        stages += _mixing_stages(loaded, query, logits) or [_probabilities_stage(logits, query)]
    order = log_probabilities.topk(len(best)).indices
    return Traced(
        step=loaded.step,
        text=text,
        tokens=tuple(map(loaded.tokenizer.label, query.tokens)),
        place=query.place,
        stages=tuple(stages),
        next=best,
        target=None if target is None else query.answer(target),
        loss=None if target is None else -float(log_probabilities[target]),
        after_blocks=() if query.score else tuple(_logit_lens_guess(each, query) for each in guesses),
        off=off,
        unaltered=() if unaltered is None else _named(unaltered.softmax(-1), order.tolist(), query),
        separator=loaded.tokenizer.separator,
    )


def _predicts_labels(loaded: LoadedRun) -> bool:
    return loaded.config.data.kind == "labelled"


def tokens_added(loaded: LoadedRun, text: str, following: str) -> int:
    """Return how many tokens `following` adds to `text`, 0 or 1. `trace` takes this as its `back`."""
    if not following:
        return 0
    if _predicts_labels(loaded):
        raise UserError("This model predicts a label, and no next token.")
    before, after = (_tokens(loaded, each)[0].tolist() for each in (text, text + following))
    if after[: len(before)] != before or after == before:
        raise UserError(f"{following!r} does not begin a token after this text. A word may need its space.")
    if (added := len(after) - len(before)) > 1:
        first = loaded.tokenizer.label(after[len(before)])
        raise UserError(f"{following!r} is {added} tokens, and only one comes next. The first is {first!r}.")
    return added


def _tokens(loaded: LoadedRun, text: str) -> Tensor:
    """Encode the text. For a list, such as names, a final newline becomes the token that ends an entry."""
    text, boundary = clean(text), loaded.tokenizer.boundary
    if boundary is None or not text.endswith("\n"):
        return loaded.sampler.prompt_tokens(text)
    return nn.functional.pad(loaded.sampler.prompt_tokens(text[:-1]), (0, 1), value=boundary)


def _next_token_query(loaded: LoadedRun, text: str, back: int) -> Query:
    model, sampling_model, tokenizer = loaded.model, loaded.sampling_model, loaded.tokenizer
    whole = _tokens(loaded, text)
    tokens = whole[0].tolist()
    place = max(1, len(tokens) - back)
    given = tokens[:place][-model.context :]
    padding = [] if model.sequential else [tokenizer.start] * (model.context - len(given))

    def read(states: Tensor) -> Tensor:
        assert isinstance(model, SequenceModel)
        return model.logits(states[:, -1])

    return Query(
        tokens,
        place,
        padding + given,
        target=tokens[place] if place < len(tokens) else None,
        answer=tokenizer.label,
        predict=lambda: model.next_logits(whole[:, :place], tokenizer.start),
        read=read,
        layers=named_layers(model.as_written),
        blend=lambda x: (
            sampling_model.blended(x, whole[:, :place]) if isinstance(sampling_model, Mixture) else x
        ),
    )


def _label_query(loaded: LoadedRun, text: str) -> Job[Query]:
    predictor = loaded.predictor
    model, head, scheme = predictor.model, predictor.head, predictor.head.scheme
    [row] = yield from predictor.encoded(predictor.typed([text]))
    grid = packed([row], head.linear.weight.device)
    names = scheme.choice_names(len(row.sequences) if scheme.shape == "choice" else len(scheme.classes))

    def read(states: Tensor) -> Tensor:
        with evaluating(head):
            outputs: Tensor = head(extract_features(states, grid))
        return outputs

    given = grid.inputs[0].tolist()
    return Query(
        given,
        len(given),
        given,
        target=None,
        answer=lambda index: names[index] if scheme.classes else "score",
        predict=lambda: read(model.states(grid.inputs, grid.positions)),
        read=read,
        layers=named_layers(model) | {"head": head.linear},
        score=None if scheme.classes else lambda output: output * scheme.spread + scheme.mean,
    )


def named_layers(model: nn.Module) -> dict[str, nn.Module]:
    return {name: layer for name, layer in model.named_modules() if name}


def _tokens_stage(query: Query, labels: Sequence[str]) -> Stage:
    ids = torch.tensor([query.given[-MOST_COLUMNS:]])
    picture = heatmap("", ["id"], labels[-MOST_COLUMNS:], ids, are_probabilities=False)
    about = "The text, as the number of each token in the vocabulary. This is all that the model sees."
    return Stage("tokens", (len(labels),), about, None, (picture,))


def _probabilities_stage(logits: Tensor, query: Query, name: str = "probabilities", about: str = "") -> Stage:
    probabilities = logits[0].float().cpu().softmax(-1)
    about = about or f"{SOFTMAX} This is the prediction."
    return Stage(name, (len(probabilities),), about, None, (_by_answer(probabilities, query, True),))


def _mixing_stages(loaded: LoadedRun, query: Query, logits: Tensor) -> list[Stage]:
    if not isinstance(mixture := loaded.sampling_model, Mixture):
        return []
    counted = mixture.counts.next_logits(loaded.sampler.row(query.given), mixture.padding)
    mean = f"Their mean, with {float(mixture.counts.share):.0%} from the counts. This is the prediction."
    network = f"{SOFTMAX} This is the network's part of the mixture."
    counts = "What followed the same tokens in the data, smoothed."
    return [
        _probabilities_stage(logits, query, "network", network),
        _probabilities_stage(counted, query, "counts", counts),
        _probabilities_stage(query.blend(logits), query, about=mean),
    ]


def _stages(
    loaded: LoadedRun, recorder: Recorder, query: Query, labels: list[str], logits: Tensor
) -> list[Stage]:
    stack, names = loaded.model.stack(), {id(layer): name for name, layer in query.layers.items()}
    blocks = [names[id(block)] for block in stack.blocks] if stack else []
    stages, records, uses = [], list(recorder.records.values()), Counter[str]()
    for record in records:
        shape, values = record.values(len(labels))
        is_last = record is records[-1]
        maps = (_by_answer(logits, query, False),) if is_last else _heatmaps(record, values, labels)
        block = next((n for n, name in enumerate(blocks) if f"{record.name}.".startswith(f"{name}.")), None)
        source = record.place.source(loaded.model.file_names())
        uses[record.name] += 1
        name = f"{record.name} {uses[record.name]}" if uses[record.name] > 1 else record.name
        stages.append(Stage(name, shape, record.about, source, maps, block))
    return stages


def _by_answer(values: Tensor, query: Query, are_probabilities: bool) -> Heatmap:
    """Return a heatmap with a column for each possible answer, or for the highest ones if there are many."""
    values = values.flatten()
    kept = values.topk(min(len(values), 2 * ROW)).indices.sort().values
    return heatmap("", [""], map(query.answer, kept.tolist()), values[kept][None], are_probabilities)


def _heatmaps(record: RecordedStage, values: Tensor, labels: list[str]) -> tuple[Heatmap, ...]:
    are_weights = isinstance(record.layer, nn.Softmax)
    if values.dim() == 1:
        width = min(len(values), max(ROW, 2 ** math.ceil(math.log2(len(values)) / 2 + 1)))
        folded = nn.functional.pad(values, (0, -len(values) % width), value=math.nan).view(-1, width)
        starts = [f"{width * n}+" if len(folded) > 1 else "" for n in range(len(folded))]
        return (heatmap("", starts, map(str, range(width)), folded, are_weights),)

    def names(axis: int) -> list[str]:
        size = values.shape[axis]
        is_positions = len(record.shape) > 1 and record.shape[axis] == len(labels)
        is_rows_of_calls = len(record.shape) == 1 and axis == -2
        is_time = is_positions and (axis == -2 or values.dim() > 2 or record.shape[0] != len(labels))
        if is_rows_of_calls or is_time:
            return labels[-size:]
        first = record.shape[axis] - size if axis == -2 else 0
        return [str(first + n) for n in range(size)]

    heads = values.flatten(0, -3) if values.dim() > 2 else values[None]
    titles = [f"head {n}" if len(heads) > 1 or values.dim() > 2 else "" for n in range(len(heads))]
    return tuple(heatmap(t, names(-2), names(-1), h, are_weights) for t, h in zip(titles, heads, strict=True))


def _likeliest(logits: Tensor, query: Query, most: int) -> TokenProbabilities:
    return _named(logits.softmax(-1), logits.topk(min(most, len(logits))).indices.tolist(), query)


def _named(probabilities: Tensor, answers: list[int], query: Query) -> TokenProbabilities:
    return tuple((query.answer(answer), float(probabilities[answer])) for answer in answers)


def _logit_lens_guess(logits: Tensor, query: Query) -> BlockGuess:
    target = None if query.target is None else float(logits.softmax(-1)[query.target])
    return BlockGuess(_likeliest(logits, query, MOST_GUESSES), target)


def default_text(loaded: LoadedRun) -> Job[str]:
    """Return a validation example, or an empty text if the data can no longer be read."""
    try:
        return (yield from loaded.task()).example_text()
    except UserError:
        return ""
