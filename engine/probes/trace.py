"""One prediction, stage by stage, with its real numbers."""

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
from engine.pictures import BlockGuess, Chances, Heatmap, Part, Stage, Traced
from engine.probes.inside import heatmap
from engine.probes.recording import MOST_COLUMNS, Record, Recorder
from engine.probes.switches import switched_off
from engine.tasks.labels.predict import extract_features
from engine.tasks.labels.sequences import packed

MOST_ANSWERS, MOST_GUESSES = 30, 5
ROW = 32  # a single long row is folded to this many numbers a line
SOFTMAX = "Softmax: each logit becomes exp(logit), as a share of the total."


@dataclass(frozen=True)
class Question:
    """What is traced: a next token, or a fine-tuned model's label."""

    tokens: list[int]  # of the whole text
    place: int
    given: list[int]  # what the model sees
    target: int | None
    answer: Callable[[int], str]  # the name of each output
    predict: Callable[[], Tensor]  # the logits, (1, answers)
    read: Callable[[Tensor], Tensor]  # the same, from the states
    layers: dict[str, nn.Module]
    score: Callable[[float], float] | None = None  # for a model that answers with a number
    blend: Callable[[Tensor], Tensor] = lambda logits: logits  # with those of a mixture's counts


def trace(loaded: LoadedRun, text: str, back: int = 0, off: tuple[Part, ...] = ()) -> Job[Traced]:
    """The prediction after `text`, or `back` tokens before its end, where the true next token is known."""
    is_labelling = loaded.config.data.kind == "labelled"
    question = (yield from _label(loaded, text)) if is_labelling else _next_token(loaded, text, back)
    model, recorder, stack = loaded.model, Recorder(), loaded.model.stack()
    after_blocks: list[Tensor] = []
    with evaluating(model):
        with switched_off(model, off), ExitStack() as hooks:
            for block in stack.blocks if stack else ():
                hooks.enter_context(block.register_forward_hook(lambda _, __, x: after_blocks.append(x)))
            with recorder.watching(question.layers):
                recorder.conclude(logits := question.predict())
        guesses = [question.read(stack.finish(x))[0].float().cpu() for x in after_blocks] if stack else []
        unaltered = question.blend(question.predict())[0].float().cpu() if off else None
        blended = question.blend(logits)

    labels = [loaded.tokenizer.label(token) for token in question.given]
    stages = [_tokens_stage(question, labels), *_stages(loaded, recorder, question, labels, logits.cpu())]
    log_odds, target = blended[0].float().cpu().log_softmax(-1), question.target
    if question.score:
        best: Chances = ((f"score {question.score(float(logits[0, 0])):.3g}", 1.0),)
    else:
        best = _likeliest(log_odds, question, MOST_ANSWERS)
        stages += _mixing_stages(loaded, question, logits) or [_probabilities_stage(logits, question)]
    order = log_odds.topk(len(best)).indices
    return Traced(
        step=loaded.step,
        text=text,
        tokens=tuple(map(loaded.tokenizer.label, question.tokens)),
        place=question.place,
        stages=tuple(stages),
        next=best,
        target=None if target is None else question.answer(target),
        loss=None if target is None else -float(log_odds[target]),
        after_blocks=() if question.score else tuple(_guess(each, question) for each in guesses),
        off=off,
        unaltered=() if unaltered is None else _chances(unaltered.softmax(-1), order.tolist(), question),
        separator=loaded.tokenizer.separator,
    )


def tokens_added(loaded: LoadedRun, text: str, following: str) -> int:
    """`back`, for `text + following` to be traced where the two meet."""
    if not following:
        return 0
    if loaded.config.data.kind == "labelled":
        raise UserError("This model predicts a label, and no next token.")
    before, after = (_tokens(loaded, each)[0].tolist() for each in (text, text + following))
    if after[: len(before)] != before or after == before:
        raise UserError(f"{following!r} does not begin a token after this text. A word may need its space.")
    if (added := len(after) - len(before)) > 1:
        first = loaded.tokenizer.label(after[len(before)])
        raise UserError(f"{following!r} is {added} tokens, and only one comes next. The first is {first!r}.")
    return added


def _tokens(loaded: LoadedRun, text: str) -> Tensor:
    """A line end after an item is the boundary."""
    text, boundary = clean(text), loaded.tokenizer.boundary
    if boundary is None or not text.endswith("\n"):
        return loaded.sampler.prompt_tokens(text)
    return nn.functional.pad(loaded.sampler.prompt_tokens(text[:-1]), (0, 1), value=boundary)


def _next_token(loaded: LoadedRun, text: str, back: int) -> Question:
    model, sampling_model, tokenizer = loaded.model, loaded.sampling_model, loaded.tokenizer
    whole = _tokens(loaded, text)
    tokens = whole[0].tolist()
    place = max(1, len(tokens) - back)
    given = tokens[:place][-model.context :]
    padding = [] if model.sequential else [tokenizer.start] * (model.context - len(given))

    def read(states: Tensor) -> Tensor:
        assert isinstance(model, SequenceModel)
        return model.logits(states[:, -1])

    return Question(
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


def _label(loaded: LoadedRun, text: str) -> Job[Question]:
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
    return Question(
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


def _tokens_stage(question: Question, labels: Sequence[str]) -> Stage:
    ids = torch.tensor([question.given[-MOST_COLUMNS:]])
    picture = heatmap("", ["id"], labels[-MOST_COLUMNS:], ids, are_probabilities=False)
    about = "The text, as the number of each token in the vocabulary. This is all that the model sees."
    return Stage("tokens", (len(labels),), about, None, (picture,))


def _probabilities_stage(
    logits: Tensor, question: Question, name: str = "probabilities", about: str = ""
) -> Stage:
    odds, about = logits[0].float().cpu().softmax(-1), about or f"{SOFTMAX} This is the prediction."
    return Stage(name, (len(odds),), about, None, (_by_answer(odds, question, True),))


def _mixing_stages(loaded: LoadedRun, question: Question, logits: Tensor) -> list[Stage]:
    if not isinstance(mixture := loaded.sampling_model, Mixture):
        return []
    counted = mixture.counts.next_logits(loaded.sampler.row(question.given), mixture.padding)
    mean = f"Their mean, with {float(mixture.counts.share):.0%} from the counts. This is the prediction."
    return [
        _probabilities_stage(
            logits, question, "network", f"{SOFTMAX} This is the network's part of the mixture."
        ),
        _probabilities_stage(
            counted, question, "counts", "What followed the same tokens in the data, smoothed."
        ),
        _probabilities_stage(question.blend(logits), question, about=mean),
    ]


def _stages(
    loaded: LoadedRun, recorder: Recorder, question: Question, labels: list[str], logits: Tensor
) -> list[Stage]:
    stack, names = loaded.model.stack(), {id(layer): name for name, layer in question.layers.items()}
    blocks = [names[id(block)] for block in stack.blocks] if stack else []
    stages, records, uses = [], list(recorder.records.values()), Counter[str]()
    for record in records:
        shape, values = record.values(len(labels))
        maps = (
            (_by_answer(logits, question, False),) if record is records[-1] else _maps(record, values, labels)
        )
        block = next((n for n, name in enumerate(blocks) if f"{record.name}.".startswith(f"{name}.")), None)
        source = record.place.source(loaded.model.file_names())
        uses[record.name] += 1
        name = record.name + f" {uses[record.name]}" * (uses[record.name] > 1)
        stages.append(Stage(name, shape, record.about, source, maps, block))
    return stages


def _by_answer(values: Tensor, question: Question, are_probabilities: bool) -> Heatmap:
    """A column for each answer: all of them in order, or else the highest."""
    values = values.flatten()
    kept = values.topk(min(len(values), 2 * ROW)).indices.sort().values
    return heatmap("", [""], map(question.answer, kept.tolist()), values[kept][None], are_probabilities)


def _maps(record: Record, values: Tensor, labels: list[str]) -> tuple[Heatmap, ...]:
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
        if is_rows_of_calls or (
            is_positions and (axis == -2 or values.dim() > 2 or record.shape[0] != len(labels))
        ):
            return labels[-size:]
        first = record.shape[axis] - size if axis == -2 else 0
        return [str(first + n) for n in range(size)]

    heads = values.flatten(0, -3) if values.dim() > 2 else values[None]
    titles = [f"head {n}" if len(heads) > 1 or values.dim() > 2 else "" for n in range(len(heads))]
    return tuple(heatmap(t, names(-2), names(-1), h, are_weights) for t, h in zip(titles, heads, strict=True))


def _likeliest(logits: Tensor, question: Question, most: int) -> Chances:
    return _chances(logits.softmax(-1), logits.topk(min(most, len(logits))).indices.tolist(), question)


def _chances(odds: Tensor, answers: list[int], question: Question) -> Chances:
    return tuple((question.answer(answer), float(odds[answer])) for answer in answers)


def _guess(logits: Tensor, question: Question) -> BlockGuess:
    target = None if question.target is None else float(logits.softmax(-1)[question.target])
    return BlockGuess(_likeliest(logits, question, MOST_GUESSES), target)


def default_text(loaded: LoadedRun) -> Job[str]:
    """From the validation split, while the data is there."""
    try:
        return (yield from loaded.task()).example_text()
    except UserError:
        return ""
