"""The Chat pane: a conversation with the open run or, before there is a run, with the base model."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Label

from engine.config.data import PAIRS
from engine.errors import UserError
from engine.events import Answered, Conversation, Sample
from engine.sampling import CHAT_TEMPERATURE
from engine.sampling.settings import SamplingSettings
from engine.service.commands import Converse
from engine.text import visible
from tui_app.charts.canvas import BAD, MUTED, TRAIN, VALIDATION
from tui_app.playground.panes.pane import Pane
from tui_app.playground.widgets.chooser import Field, move_keys
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.widgets.lines import Lines, beside, centred, hanging, wrap
from tui_app.text import unescaped

SIDE_BY_SIDE = 76  # From this width, the tuned model's answer and the base's stand side by side.
MARGIN = 7  # The speaker's name takes this many columns.


class ChatPane(Pane):
    ID, LABEL, KEY = "chat", "Chat", "C"
    ABOUT = "Talk with a published model or one trained on answers, and compare it with its base."
    ONLY = PAIRS
    ROWS = (16, 40)
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "screen.activate('chat')", "write", tooltip="Write a message"),
        Binding("escape", "cancel", "stop", tooltip="Cut the answer short"),
        Binding("ctrl+o", "switch_base", "base too", tooltip="Show or hide the base model's answers"),
        Binding("ctrl+n", "forget", "new", tooltip="Begin a new conversation"),
        *move_keys("scroll"),
    ]
    FIELD_KEYS: ClassVar = [("enter", "send"), ("ctrl+o", "base too"), ("ctrl+n", "new"), ("↑↓", "scroll")]

    with_base = False
    _must_scroll = False  # The next repaint scrolls to the newest message.
    exchanges: tuple[Answered, ...] = ()  # The last answer may still be growing.

    def compose(self) -> ComposeResult:
        self.scrolled, self.field = Drawing(self._paint), Field(self.action_send, "type a message")
        yield self.scrolled
        yield Horizontal(Label("you"), self.field, classes="fields")

    def reset(self) -> None:
        self.action_forget()

    def activate(self) -> None:
        self.screen.set_focus(self.field)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "cancel" or self.requests.running(Converse)

    def tick(self) -> bool:
        latest, last = self.requests.latest(Answered), self.exchanges[-1] if self.exchanges else None
        if latest is None or last is None or latest is last or latest.conversation != last.conversation:
            return False
        self._show((*self.exchanges[:-1], latest))
        return True

    def action_send(self) -> None:
        if (message := unescaped(self.field.value.strip())) == "/new":  # `nplm-tui chat` takes this too.
            self.action_forget()
        elif message:
            self._ask(self.exchanges, message)
        self.field.fill("")

    def action_switch_base(self) -> None:
        """Show or hide the base's answers. Showing them sends the last message again."""
        self.with_base = not self.with_base
        self.workspace.notify(f"The base {'answers too' if self.with_base else 'no longer answers'}.")
        if self.with_base and self.exchanges:
            self._ask(self.exchanges[:-1], self.exchanges[-1].conversation.turns[-1])

    def action_cancel(self) -> None:
        self.requests.cancel(Converse)

    def action_forget(self) -> None:
        self.requests.forget(Converse)
        self.exchanges = ()

    @property
    def _untuned(self) -> str:
        """The base model to talk with while there is no run, or else the empty string."""
        base: str = self.workspace.config.get("finetune.base") or "none"
        return "" if self.workspace.history or base == "none" else base

    def _ask(self, earlier: tuple[Answered, ...], message: str) -> None:
        if not (self.workspace.history or self._untuned):
            raise UserError("There is no model to talk with yet. Outside the field, space trains one.")
        earlier = tuple(each for each in earlier if each.answers)
        turns = [text for each in earlier for text in (each.conversation.turns[-1], each.answers[0].text)]
        conversation = Conversation((*turns, message))
        self._show((*earlier, Answered(conversation, (), done=False)))
        self.requests.forget(Converse)
        settings = SamplingSettings(temperature=CHAT_TEMPERATURE)
        self.requests.start(Converse(conversation, settings, self.with_base, self._untuned))

    def _show(self, exchanges: tuple[Answered, ...]) -> None:
        self.exchanges, self._must_scroll = exchanges, True

    def _paint(self, width: int, height: int) -> Lines:
        if not self.exchanges:
            who = f"{self._untuned}, before any tuning" if self._untuned else "the model"
            return centred(Text(visible(f"Write to {who}."), MUTED), width, height)
        lines: Lines = []
        for each in self.exchanges:
            if self._must_scroll and each is self.exchanges[-1]:
                self.scrolled.top, self._must_scroll = len(lines), False
            lines += hanging(
                Text("you".ljust(MARGIN), MUTED), Text(visible(each.conversation.turns[-1]), "bold"), width
            )
            lines += [*_answer_lines(each.answers, width), Text()]
        if failure := self.requests.failure(Converse):
            return lines + wrap(failure.message, width, BAD)
        return lines


def _answer_lines(answers: tuple[Sample, ...], width: int) -> Lines:
    def said(who: str, answer: Sample, style: str, room: int) -> Lines:
        text = Text.assemble((visible(answer.text), style), (" … cut" if answer.cut else "", MUTED))
        return hanging(Text(who.ljust(MARGIN), MUTED), text, room)

    if len(answers) < 2:
        return said("model", answers[0] if answers else Sample("…"), TRAIN, width)
    room = width // 2 - 2 if width >= SIDE_BY_SIDE else width
    tuned, base = said("tuned", answers[0], TRAIN, room), said("base", answers[1], VALIDATION, room)
    return beside(tuned, room + 4, base) if width >= SIDE_BY_SIDE else tuned + base
