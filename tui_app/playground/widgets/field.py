"""A one-line text field."""

from collections.abc import Callable

from textual.widgets import Input

from tui_app.text import one_line

MOST_CHARACTERS = 4000


class Field(Input):
    def __init__(self, submit: Callable[[], object], placeholder: str = "", *, id: str | None = None) -> None:
        super().__init__(placeholder=placeholder, id=id, compact=True, select_on_focus=False)
        self.cursor_blink = False  # each blink is a redraw that training pays for
        self._submit = submit

    def fill(self, text: str, *, selected: bool = True) -> None:
        """While it is `selected`, typing replaces the text."""
        self.value = one_line(text)
        self.cursor_position = len(self.value)
        if selected:
            self.select_all()

    def paste(self, text: str) -> None:
        """Its first line: a copied path often brings a line break along."""
        if lines := text.lstrip("\r\n").splitlines():
            self.replace(lines[0], *self.selection)

    def replace(self, text: str, start: int, end: int) -> None:
        # Input would send a pasted escape byte straight to the terminal.
        super().replace(one_line(text)[: max(0, MOST_CHARACTERS - len(self.value))], start, end)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """One line has nothing to scroll, and the pane around it has uses for those keys."""
        return not action.startswith(("scroll_", "page_"))

    async def action_submit(self) -> None:
        self._submit()
