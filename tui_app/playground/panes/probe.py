"""What the lr finder's pane and the overfit check's share."""

from typing import ClassVar

from engine.commands import FindLr, Overfit
from tui_app.playground.panes.pane import Action, Pane


class ProbePane(Pane):
    COMMAND: ClassVar[type[FindLr | Overfit]]
    VERB: ClassVar[str]

    def summon(self) -> None:
        if not self.jobs.running(self.COMMAND):
            self.jobs.forget(self.COMMAND)
            self.jobs.start(self.COMMAND(self.session.config))

    def space(self) -> Action:
        if self.jobs.running(self.COMMAND):
            return "stop", lambda: self.jobs.forget(self.COMMAND)
        if self.session.training or self.jobs.asked(self.COMMAND(self.session.config)):
            return self.train_there()
        return self.VERB, self.summon
