"""Which keys the last line offers. Those that a learner needs next come first, since few fit."""

from collections.abc import Iterator

from rich.text import Text

from tui_app.playground.chrome import keys_line
from tui_app.playground.help import key_name
from tui_app.playground.panes.pane import Pane
from tui_app.playground.workspace import Workspace

Hint = tuple[str, str]  # a key, and a word for it
NEXT = ("n", "next lesson")
STEERING = {
    "training": [("+/-", "rate"), ("[/]", "pace")],
    "paused": [(".", "step"), ("+/-", "rate")],
    "finished": [("u", "further"), ("U", "a minute"), ("x", "again"), ("!", "test")],
    "diverged": [("-", "lower rate"), ("x", "again"), ("k", "fork")],
    "following": [("k", "fork")],
}


def typing_line(pane: Pane, width: int) -> Text:
    return keys_line([*pane.FIELD_KEYS, ("esc", "leave the field")], [("ctrl+c", "quit")], width)


def footer_line(workspace: Workspace, pane: Pane, width: int, *, is_blank: bool, is_folded: bool) -> Text:
    """`is_blank`: an exercise has yet to be written. `is_folded`: the lesson has more text than shows."""
    word = "write it" if is_blank else pane.space()[0]
    own = [
        (key_name(key), key.description)
        for key in pane.own_keys()
        if key.show and pane.check_action(key.action.partition("(")[0], ())
    ]
    steering = STEERING.get(workspace.state, []) if pane.ID == "train" else []
    rest = [("M", "map")] * bool(workspace.experiment.lesson) + [("m", "text")] * is_folded
    rest += [("b", "presets"), ("f", "your file"), ("ctrl+p", "palette")]
    hints = list(dict.fromkeys([*_first_hints(workspace, word, is_blank), *steering, *own, *rest]))
    last = [*[("n/p", "lesson")] * (NEXT not in hints), ("?", "help"), ("q", "quit")]
    return keys_line(hints, last, width)


def _first_hints(workspace: Workspace, space_word: str, is_blank: bool) -> Iterator[Hint]:
    lesson, standing = workspace.experiment.lesson, workspace.standing
    if not space_word or (lesson and standing.result and not standing.record.to_do(lesson)):
        yield NEXT
    if space_word:
        yield "space", space_word
    if workspace.config.get("model.code") and not is_blank:
        yield "E", "edit your code" if lesson and lesson.exercise else "edit the model"
    if lesson and lesson.ask and standing.record.result:
        yield "A", "answer"
