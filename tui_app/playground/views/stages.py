"""The Trace pane's drawings: one stage (an intermediate tensor), its source code, and the prediction."""

import math

from rich.text import Text

from engine.pictures import Ablation, Heatmap, Source, Stage, Traced
from engine.text import visible
from tui_app.charts.canvas import ACCENT, BAD, FAINT, GOOD, MUTED, TRAIN, VALIDATION
from tui_app.charts.diagram import shape_of
from tui_app.charts.heatmap import Cursor, Look, clamped, heatmap_lines, reading, scale
from tui_app.playground.views.tables import bar_columns, probability_lines
from tui_app.playground.widgets.lines import Lines, beside, fitted, hanging, spread, table, with_keys, wrap
from tui_app.text import one_line, part_name, token_label

ABOUT_LOSS = "The negative log-probability of the true next token. Training lowers its mean."
LOSS = Stage("loss", (), ABOUT_LOSS, None)
NARROWEST_MAP, MOST_NUMBER_LINES = 24, 4


def question_line(traced: Traced, seen: int, width: int) -> Text:
    """Draw the traced text: the `seen` tokens in the model's context, the target token, and the rest."""
    first, place = max(0, traced.place - seen), traced.place  # `place` is the target token's index.
    before = traced.separator.join(traced.tokens[:first])
    given = traced.separator.join(traced.tokens[first:place])
    after = traced.separator.join(traced.tokens[place + 1 :])
    answer = Text(token_label(traced.target) if traced.target else "?", f"bold reverse {VALIDATION}")
    guess, probability = traced.next[0]
    outcome = Text.assemble(("  likeliest ", MUTED), (token_label(guess), "bold"), f" {probability:.0%}")
    if traced.loss is not None:
        outcome.append_text(Text.assemble(("  loss ", MUTED), (f"{traced.loss:.2f}", "bold")))
    text = Text.assemble((f"{one_line(before)} │ " if before else "", FAINT))
    text.append(one_line(given), f"bold {TRAIN}").append(" → ", MUTED).append(answer)
    text = text[-max(10, width - outcome.cell_len - 12) :] + Text(traced.separator + one_line(after), FAINT)
    return spread(text, outcome, width)


def ablation_lines(traced: Traced, scored: Ablation | None, width: int) -> Lines:
    if not traced.off:  # `off` lists the ablated heads and blocks.
        return []
    line = Text.assemble((" off ", f"bold reverse {BAD}"), " ", ", ".join(map(part_name, traced.off)), ". ")
    if traced.unaltered:
        label, before = traced.unaltered[0]
        line.append(f"With all on, p({token_label(label)}) is {before:.0%}. ")
    if scored and scored.off == traced.off:
        style = BAD if scored.loss > scored.unaltered_loss else GOOD
        line.append(f"Validation {scored.unaltered_loss:.3f} → ")
        line.append(f"{scored.loss:.3f}", f"bold {style}")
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
    source_rows = max(3, (height - len(lines)) * 2 // 5)
    source = _source_lines(stage.source, width, source_rows) if stage.source else []
    room = height - len(lines) - len(source)
    if stage is LOSS:
        return [*lines, Text(), *_loss_lines(traced, width)]
    if stage.name == "probabilities":
        return [*lines, *outcome_lines(traced, width, room)]
    if stage.name == "tokens":
        lines += [Text(), *_token_lines(stage.maps[0], width), Text()]
        return lines + (_later_stages(traced, width, height - len(lines)) if width >= 70 else [])
    gap = [Text()] if room >= 14 else []
    room -= 2 * len(gap)
    # The last stage that has source code gives the logits.
    if len(stage.shape) == 1 and stage is next(each for each in reversed(traced.stages) if each.source):
        logits = zip(stage.maps[0].columns, stage.maps[0].values[0].tolist(), strict=True)
        numbers = bar_columns(sorted(logits, key=lambda pair: -pair[1]), "{:.2f}", width, room)
    else:
        numbers = _map_lines(stage.maps, head, cursor, look, width, room)
    if stage.source:  # The source gets all the rows that the numbers have left.
        source = _source_lines(stage.source, width, height - len(lines) - len(numbers) - 2 * len(gap))
    return lines + gap + numbers + gap + source


def outcome_lines(traced: Traced, width: int, height: int) -> Lines:
    """Draw the likeliest answers. For a stack of blocks, add the logit lens: the answer after each block."""
    rows = []
    for block, guess in enumerate(traced.after_blocks):
        likeliest = [f"{token_label(label)} {p:.0%}" for label, p in guess.next[: max(1, width // 14)]]
        p_target = "" if guess.target_probability is None else f"{guess.target_probability:.0%}"
        rows.append((str(block), "  ".join(likeliest), p_target))
    true = f"p({token_label(traced.target)})" if traced.target else ""
    after = [Text(), *table(("block", "if it ended there", true), rows, "><>", width)] if rows else []
    return probability_lines("answer", traced.next[: max(3, height - len(after) - 1)], width) + after


def _later_stages(traced: Traced, width: int, height: int) -> Lines:
    """List the stages that follow the tokens. In a stack of blocks, only the first block is listed."""
    stages = [stage for stage in traced.stages[1:] if stage.block in (None, 0)]
    rows = [(one_line(".".join(stage.name.split(".")[-2:])), Text(stage.about, MUTED)) for stage in stages]
    heading = with_keys("`↓` follows them through the model:")
    return [heading, *table(("", ""), rows, "<<", width)[1:]][:height]


def _loss_lines(traced: Traced, width: int) -> Lines:
    assert traced.loss is not None and traced.target is not None
    formula = f"-log p({token_label(traced.target)}) = -log {math.exp(-traced.loss):.3g} = "
    return wrap(Text.assemble(formula, (f"{traced.loss:.3f}", "bold")), width)


def _token_lines(ids: Heatmap, width: int) -> Lines:
    pairs = zip(map(token_label, ids.columns), ids.values[0].tolist(), strict=True)
    tokens = [Text.assemble((label, "bold"), (f"={number:.0f}", TRAIN)) for label, number in pairs]
    return wrap(Text("  ").join(tokens), width)[-4:]


def _map_lines(
    maps: tuple[Heatmap, ...], head: int, cursor: Cursor, look: Look, width: int, height: int
) -> Lines:
    """Draw as many heatmaps (one per attention head) as fit side by side, then the values at the cursor."""
    head %= len(maps)
    chosen = maps[head]
    across = max(1, min(len(maps), width // max(NARROWEST_MAP, len(maps[0].columns) + 6)))
    first, each_width = head - head % across, width // across
    map_height = height - (3 if chosen.title else 2)
    pictures: Lines = []
    for number in reversed(range(first, min(first + across, len(maps)))):
        drawn = heatmap_lines(
            maps[number], each_width - 1, map_height, look, cursor if number == head else None
        )
        title = Text(f"{maps[number].title} of {len(maps)}", f"bold {ACCENT}" if number == head else MUTED)
        pictures = beside([title, *drawn] if chosen.title else drawn, each_width, pictures)
    row, column = clamped(cursor, chosen)
    values = (f"{value:.2f}" for value in chosen.values[row, column:] if not math.isnan(value))
    onward = wrap(Text.assemble(("from the cursor on ", MUTED), " ".join(values)), width)
    foot = spread(reading(chosen, cursor), scale(chosen, look), width)
    return [*pictures, foot, *onward[: max(1, min(MOST_NUMBER_LINES, height - len(pictures) - 1))]]


def _source_lines(source: Source, width: int, height: int) -> Lines:
    """Draw the stage's line of source code in full, with as many neighbouring lines as fit."""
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
