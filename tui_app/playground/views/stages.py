"""What the Trace pane draws: one stage with its numbers and its source, and what came of the prediction."""

import math

from rich.text import Text

from engine.pictures import Heatmap, Source, Stage, SwitchedOff, Traced
from engine.text import visible
from tui_app.charts.canvas import ACCENT, BAD, FAINT, GOOD, MUTED, TRAIN, VALIDATION
from tui_app.charts.diagram import shape_of
from tui_app.charts.heatmap import Cursor, Look, clamped, heatmap_lines, reading, scale
from tui_app.playground.views.tables import bar_columns, probability_lines
from tui_app.playground.widgets.lines import Lines, beside, fitted, hanging, spread, table, with_keys, wrap
from tui_app.text import one_line, part_name, token_label

LOSS = Stage(
    "loss",
    (),
    "Minus the log of the probability that the true next token got. Training lowers its mean.",
    None,
)
NARROWEST_MAP, MOST_NUMBER_LINES = 24, 4


def question_line(traced: Traced, seen: int, width: int) -> Text:
    """The text: what the model sees of it, the token that it is to predict, and the rest."""
    first, place = max(0, traced.place - seen), traced.place
    before, given, after = (
        traced.separator.join(part)
        for part in (traced.tokens[:first], traced.tokens[first:place], traced.tokens[place + 1 :])
    )
    answer = Text(token_label(traced.target) if traced.target else "?", f"bold reverse {VALIDATION}")
    guess, chance = traced.next[0]
    outcome = Text.assemble(("  likeliest ", MUTED), (token_label(guess), "bold"), f" {chance:.0%}")
    if traced.loss is not None:
        outcome.append_text(Text.assemble(("  loss ", MUTED), (f"{traced.loss:.2f}", "bold")))
    text = Text.assemble(
        (one_line(before) + " │ " * bool(before), FAINT),
        (one_line(given), f"bold {TRAIN}"),
        (" → ", MUTED),
        answer,
    )
    text = text[-max(10, width - outcome.cell_len - 12) :] + Text(traced.separator + one_line(after), FAINT)
    return spread(text, outcome, width)


def switches_lines(traced: Traced, scored: SwitchedOff | None, width: int) -> Lines:
    if not traced.off:
        return []
    line = Text.assemble((" off ", f"bold reverse {BAD}"), " ", ", ".join(map(part_name, traced.off)), ". ")
    if traced.unaltered:
        label, before = traced.unaltered[0]
        line.append(f"With all on, p({token_label(label)}) is {before:.0%}. ")
    if scored and scored.off == traced.off:
        style = BAD if scored.loss > scored.unaltered_loss else GOOD
        line.append_text(
            Text.assemble(
                f"Validation {scored.unaltered_loss:.3f} → ", (f"{scored.loss:.3f}", f"bold {style}")
            )
        )
    else:
        line.append("Scoring validation…", MUTED)
    return wrap(line, width)[:2]


def stage_lines(
    traced: Traced, stage: Stage, head: int, cursor: Cursor, look: Look, width: int, height: int
) -> Lines:
    lines = [
        spread(Text(one_line(stage.name), "bold"), Text(shape_of(stage.shape), TRAIN), width),
        *wrap(stage.about, width),
    ]
    source = (
        _source_lines(stage.source, width, max(3, (height - len(lines)) * 2 // 5)) if stage.source else []
    )
    room = height - len(lines) - len(source)
    if stage is LOSS:
        return [*lines, Text(), *_loss_lines(traced, width)]
    if stage.name == "probabilities":
        return [*lines, *outcome_lines(traced, width, room)]
    if stage.name == "tokens":
        lines += [Text(), *_token_lines(stage.maps[0], width), Text()]
        return lines + (_way_ahead(traced, width, height - len(lines)) if width >= 70 else [])
    is_airy = room >= 14
    is_by_answer = len(stage.shape) == 1 and stage is next(
        each for each in reversed(traced.stages) if each.source
    )
    if is_by_answer:
        logits = zip(stage.maps[0].columns, stage.maps[0].values[0].tolist(), strict=True)
        numbers = bar_columns(sorted(logits, key=lambda pair: -pair[1]), "{:.2f}", width, room - 2 * is_airy)
    else:
        numbers = _map_lines(stage.maps, head, cursor, look, width, room - 2 * is_airy)
    if stage.source:  # with the rows that the numbers have left
        source = _source_lines(stage.source, width, height - len(lines) - len(numbers) - 2 * is_airy)
    gap = [Text()] * is_airy
    return lines + gap + numbers + gap + source


def outcome_lines(traced: Traced, width: int, height: int) -> Lines:
    """The likeliest answers; and for a stack of blocks, what it would answer after each."""
    rows = [
        (
            str(block),
            "  ".join(
                f"{token_label(label)} {chance:.0%}" for label, chance in guess.next[: max(1, width // 14)]
            ),
            "" if guess.target_probability is None else f"{guess.target_probability:.0%}",
        )
        for block, guess in enumerate(traced.after_blocks)
    ]
    true = f"p({token_label(traced.target)})" if traced.target else ""
    after = [Text(), *table(("block", "if it ended there", true), rows, "><>", width)] if rows else []
    return probability_lines("answer", traced.next[: max(3, height - len(after) - 1)], width) + after


def _way_ahead(traced: Traced, width: int, height: int) -> Lines:
    """The stages to come, with a stack's first block standing for all."""
    stages = [stage for stage in traced.stages[1:] if stage.block in (None, 0)]
    rows = [(one_line(".".join(stage.name.split(".")[-2:])), Text(stage.about, MUTED)) for stage in stages]
    return [with_keys("`↓` follows them through the model:"), *table(("", ""), rows, "<<", width)[1:]][
        :height
    ]


def _loss_lines(traced: Traced, width: int) -> Lines:
    assert traced.loss is not None and traced.target is not None
    chance = math.exp(-traced.loss)
    return wrap(
        Text.assemble(
            f"-log p({token_label(traced.target)}) = -log {chance:.3g} = ", (f"{traced.loss:.3f}", "bold")
        ),
        width,
    )


def _token_lines(ids: Heatmap, width: int) -> Lines:
    pairs = zip(map(token_label, ids.columns), ids.values[0].tolist(), strict=True)
    return wrap(
        Text("  ").join(Text.assemble((label, "bold"), (f"={number:.0f}", TRAIN)) for label, number in pairs),
        width,
    )[-4:]


def _map_lines(
    maps: tuple[Heatmap, ...], head: int, cursor: Cursor, look: Look, width: int, height: int
) -> Lines:
    """As many heads as fit side by side, and the numbers at the cursor."""
    head %= len(maps)
    chosen, across = maps[head], max(1, min(len(maps), width // max(NARROWEST_MAP, len(maps[0].columns) + 6)))
    first, each_width, has_titles = head - head % across, width // across, bool(chosen.title)
    pictures: Lines = []
    for number in reversed(range(first, min(first + across, len(maps)))):
        drawn = heatmap_lines(
            maps[number], each_width - 1, height - 2 - has_titles, look, cursor if number == head else None
        )
        title = Text(f"{maps[number].title} of {len(maps)}", f"bold {ACCENT}" if number == head else MUTED)
        pictures = beside([title] * has_titles + drawn, each_width, pictures)
    row, column = clamped(cursor, chosen)
    values = (f"{value:.2f}" for value in chosen.values[row, column:] if not math.isnan(value))
    onward = wrap(Text.assemble(("from the cursor on ", MUTED), " ".join(values)), width)
    foot = spread(reading(chosen, cursor), scale(chosen, look), width)
    return [*pictures, foot, *onward[: max(1, min(MOST_NUMBER_LINES, height - len(pictures) - 1))]]


def _source_lines(source: Source, width: int, height: int) -> Lines:
    """The line that does the work is shown whole, among as many of its neighbours as fit."""
    at, digits = source.line - source.first_line, len(str(source.first_line + len(source.lines)))
    texts = [visible(line.expandtabs(4)) for line in source.lines]
    own = hanging(Text(f"{source.line:>{digits}}❯", f"bold {ACCENT}"), Text(texts[at], "bold"), width)
    spare = max(0, height - 1 - len(own))
    first = max(0, min(at - (spare + 1) // 2, len(texts) - 1 - spare))
    lines = [Text.assemble((f"{one_line(source.file)} ", MUTED), ("─" * width, FAINT))]
    for index in range(first, min(len(texts), first + spare + 1)):
        other = fitted(Text(f"{source.first_line + index:>{digits}} {texts[index]}", MUTED), width)
        lines += own if index == at else [other]
    return lines[:height]
