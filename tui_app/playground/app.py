"""The Textual app. It polls the engine on a timer, redraws, routes each key and holds the themes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from textual import events, on
from textual.app import App
from textual.driver import Driver
from textual.filter import LineFilter

from engine.course.lessons import Lesson
from engine.errors import UserError, explain
from tui_app.playground import themes
from tui_app.playground.dialogs import Dialog
from tui_app.playground.screen import MainScreen
from tui_app.playground.themes import ControlsFilter
from tui_app.playground.widgets.chooser import Field
from tui_app.playground.widgets.drawing import Drawing
from tui_app.playground.workspace import Workspace

TICK_SECONDS = 0.1
# Drawing holds the GIL, which stalls training. So drawing may take only this share of the time.
DRAWING_SHARE = 0.08
MAX_SECONDS_BETWEEN_DRAWS = 1.0


class Playground(App[None]):
    TITLE = "nplm-tui"
    CSS_PATH = "playground.tcss"
    # Textual's command palette reads names as markup and can crash on page-up, so menus.py has our own.
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        workspace: Workspace,
        lessons: Sequence[Lesson],
        *,
        ascii_only: bool = False,
        should_leave: Callable[[], bool] = lambda: False,
        driver: type[Driver] | None = None,
    ) -> None:
        self._controls_filter = ControlsFilter()
        self.ascii_filter = themes.AsciiFilter(enabled=ascii_only)
        super().__init__(driver_class=driver)
        self.workspace, self.lessons, self._should_leave = workspace, lessons, should_leave
        self.ansi_theme_dark, self.ansi_theme_light = themes.DARK_COLOURS, themes.LIGHT_COLOURS
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        self.theme = themes.DARK.name
        self.animation_level = "none"
        self._drawn_at, self._cpu_at_draw = 0.0, 0.0
        self._drawn_banner = workspace.banner  # The banner is the current notice or error message.
        self._stale = True

    def get_default_screen(self) -> MainScreen:
        self.main = MainScreen(self.workspace, self.lessons)
        return self.main

    def get_line_filters(self) -> Sequence[LineFilter]:
        filters = [self._controls_filter, *super().get_line_filters()]
        return [*filters, self.ascii_filter] if self.ascii_filter.enabled else filters

    def on_ready(self) -> None:
        self.call_after_refresh(self.workspace.engine.warm_up)
        self.set_interval(TICK_SECONDS, self._tick)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Paste):
            if isinstance(self.focused, Field):
                self.focused.paste(event.text)
        elif isinstance(event, events.Key) and not event.is_forwarded:
            await self._handle_key(event)
        else:
            await super().on_event(event)

    async def _handle_key(self, event: events.Key) -> None:
        # Textual lets a key bubble while the next is already being routed, so fast typing after a key that
        # moves the focus would land in the wrong place. Here each key has its whole effect before the next.
        self.workspace.banner = None
        screen, focused = self.screen, self.focused
        with self._errors_shown():
            if event.key in ("ctrl+c", "ctrl+q"):
                self.exit()
            elif isinstance(focused, Field) and event.is_printable and event.character:
                focused.replace(event.character, *focused.selection)
            elif bound := screen.active_bindings.get(event.key):
                await self.run_action(bound.binding.action, bound.node)
            elif screen is self.main and event.character:
                self.main.pane.typed(event.character)
        if self.screen is not screen and isinstance(self.screen, Dialog):
            await self.screen.ready()
        self.redraw(everything=False)

    @on(events.Click)
    @on(events.MouseScrollUp)
    @on(events.MouseScrollDown)
    @on(Field.Changed)  # A paste changes a field without any key press.
    def _redraw_soon(self) -> None:
        self._stale, self._drawn_at = True, 0.0

    def action_switch_theme(self) -> None:
        self.theme = (themes.LIGHT if self.current_theme.dark else themes.DARK).name

    def action_switch_ascii(self) -> None:
        self.ascii_filter.enabled = not self.ascii_filter.enabled
        self.refresh_css(animate=False)

    def redraw(self, *, everything: bool = True) -> None:
        """Repaint the screen. Without `everything`, the panes out of focus wait for the next tick."""
        self._drawn_at, self._cpu_at_draw = time.monotonic(), time.thread_time()
        self._drawn_banner = self.workspace.banner
        self._stale = not everything
        is_main = self.screen is self.main
        if is_main:
            self.main.tick()
        for drawing in self.main.drawings(everything=everything) if is_main else self.screen.query(Drawing):
            drawing.repaint()

    def _tick(self) -> None:
        if not self.is_running:  # The app is closing, and the panes may be detached already.
            return
        if self._should_leave():
            self.exit()
            return
        with self._errors_shown():
            self._stale |= self.workspace.poll() | self.main.tick()
            if self.screen is self.main:
                self.main.own_file.tick(is_typing=isinstance(self.focused, Field))
        delay = 0.0
        if self.workspace.requests.is_throttled or self.workspace.requests.busy:
            delay = min(MAX_SECONDS_BETWEEN_DRAWS, (time.thread_time() - self._cpu_at_draw) / DRAWING_SHARE)
        is_due = self._stale and time.monotonic() >= self._drawn_at + delay
        if is_due or self._drawn_banner is not self.workspace.banner:
            self.redraw()

    @contextmanager
    def _errors_shown(self) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            self.workspace.notify(explain(error) or "", is_error=True)
