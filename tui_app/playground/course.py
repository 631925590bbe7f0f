"""The learner's side of a course: predictions, written answers, the list of lessons and the hand-in.

A lesson makes claims about its experiment's result, which are checked here. It may also set a goal to reach.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from textual.screen import Screen

from engine.config.exercises import unsolved
from engine.course.lessons import Lesson
from engine.course.progress import CourseProgress, LessonRecord, ProgressFile
from engine.course.results import Evidence, Result
from engine.errors import UserError, explain
from engine.events import LrCurve, OverfitReport, SweepReport
from engine.service.commands import ConfigCommand, FindLr, Judge, Overfit, Sweep
from engine.text import counted
from tui_app.playground.dialogs import Browser, Choice, EssayDialog, InputDialog, Menu
from tui_app.playground.files import write_hand_in
from tui_app.playground.views.lesson import LessonState
from tui_app.playground.workspace import Workspace

SKIP_PREDICTION = "I would rather just see"


class Course:
    def __init__(self, screen: Screen[None], workspace: Workspace, lessons: Sequence[Lesson]) -> None:
        self._screen, self._workspace, self._own_lessons = screen, workspace, lessons
        self._failure: object = None  # This is the last error shown from checking the claims.

    @property
    def lesson(self) -> Lesson | None:
        return self._workspace.experiment.lesson

    @property
    def lessons(self) -> Sequence[Lesson]:
        """A lesson that was opened by itself is a course of one."""
        return [self.lesson] if self.lesson and self.lesson not in self._own_lessons else self._own_lessons

    def begin(self) -> None:
        """Read the learner's saved progress with the lesson that has just been loaded."""
        self._workspace.lesson_state = LessonState()
        if self.lesson:
            try:
                self._workspace.lesson_state = LessonState(self._file.read().of(self.lesson))
            except (UserError, OSError) as error:
                self._workspace.notify(explain(error) or "", is_error=True)

    def keep_place(self) -> None:
        """Save which lesson is open. A failure is ignored, so that a read-only course can be browsed."""
        if self.lesson:
            with suppress(UserError, OSError), self._editing_record(self.lesson):
                pass

    def tick(self) -> bool:
        """Have the lesson's claims checked once its experiment ends. Return whether to redraw."""
        workspace, requests = self._workspace, self._workspace.requests
        if self.lesson is None:
            return False
        self._keep_unfinished_work(self.lesson)
        if evidence := self._evidence(self.lesson):
            if not requests.asked(judge := Judge(self.lesson, evidence)):
                requests.forget(Judge)
                requests.start(judge)
        else:
            requests.forget(Judge)
        if (failure := requests.failure(Judge)) and failure is not self._failure:
            self._failure = failure
            workspace.notify(f"The claims could not be checked. {failure.message}", is_error=True)
        if (result := requests.latest(Result)) is workspace.lesson_state.result:
            return False
        workspace.lesson_state = replace(workspace.lesson_state, result=result)
        if result:
            with self._editing_record(self.lesson) as record:
                record.take(result, workspace.lesson_state.record.run)
            self._announce(self.lesson, result)
        return True

    def after_predicting(self, start: Callable[[], object]) -> None:
        """Call `start`, but first ask for the learner's prediction if the lesson still needs one."""
        lesson = self.lesson
        if not (lesson and lesson.predict and self._workspace.lesson_state.must_predict(lesson)):
            start()
            return

        def predict(text: str) -> None:
            try:
                with self._editing_record(lesson) as record:
                    record.prediction = text.strip()
            except (UserError, OSError):  # The lesson can still run. Saving its result reports the error.
                self._workspace.lesson_state.record.prediction = text.strip()
            self._screen.app.call_later(start)

        question = lesson.predict.question
        about = "A wrong guess teaches the most. It is kept for your hand-in."
        choices = [Choice(choice, "", partial(predict, choice)) for choice in lesson.predict.choices]
        menu = Menu(question, [*choices, Choice(SKIP_PREDICTION, "", partial(predict, ""))], about)
        self._screen.app.push_screen(menu if choices else EssayDialog(question, "", predict, about))

    def answer(self) -> None:
        if (lesson := self.lesson) is None:
            raise UserError("No lesson is open. M lists the lessons.")

        def keep(text: str) -> None:
            with self._editing_record(lesson) as record:
                record.answer = text.strip()
            self._workspace.notify(f"Your answer is kept. {self._next_step(lesson)}")

        question = lesson.ask or "Your notes on this lesson"
        answer = self._workspace.lesson_state.record.answer
        self._screen.app.push_screen(EssayDialog(question, answer, keep, "It goes into your hand-in."))

    def show_map(self, open_lesson: Callable[[Lesson], None]) -> None:
        progress, lessons = self._file.read(), self.lessons
        choices = []
        for number, lesson in enumerate(lessons, 1):
            members = [each for each in lessons if each.chapter == lesson.chapter]
            chapter = f"{lesson.chapter or 'Lessons'}: {_num_done(progress, members)} of {len(members)} done"
            state = progress.of(lesson).state(lesson).replace("done", "✓ done")
            choices.append(Choice(f"{number:>2}", lesson.title, partial(open_lesson, lesson), chapter, state))
        hand_in = partial(self._screen.app.call_later, self.hand_in)  # This waits for the menu to close.
        choices.append(Choice(" W", "Write your hand-in", hand_in, "At any time"))
        heading = f"The course: {_num_done(progress, lessons)} of {counted(len(lessons), 'lesson')} done"
        browser = Browser(heading, choices, "Outside this map, W writes your hand-in for a teacher.")
        browser.list.index = lessons.index(self.lesson) if self.lesson else 0
        self._screen.app.push_screen(browser)

    def hand_in(self) -> None:
        lessons, workspace = self.lessons, self._workspace
        course = lessons[0].path.parent if lessons is self._own_lessons else lessons[0].path

        def write(name: str) -> None:
            if not name.strip():
                raise UserError("A hand-in needs your name.")
            self._screen.run_worker(write_hand_in(workspace, course, name), group="report")

        about = "One page with your predictions, answers, goals and charts, for the whole course."
        name = self._file.read().learner
        self._screen.app.push_screen(InputDialog("Your name, for the hand-in", name, write, about))

    @property
    def _file(self) -> ProgressFile:
        return ProgressFile(self.lessons[0].path.parent)

    @contextmanager
    def _editing_record(self, lesson: Lesson) -> Iterator[LessonRecord]:
        with self._file.changing() as progress:
            progress.place = lesson.name
            yield progress.of(lesson)
        self._workspace.lesson_state = replace(self._workspace.lesson_state, record=progress.of(lesson))

    def _keep_unfinished_work(self, lesson: Lesson) -> None:
        workspace, record = self._workspace, self._workspace.lesson_state.record
        run = workspace.history.run.path.as_posix() if workspace.history else record.run
        code = workspace.next_code
        draft = code if lesson.exercise and code and code != unsolved(lesson.exercise) else record.draft
        if (run, draft) != (record.run, record.draft):
            # Update the record in memory first, so that a read-only progress file is tried only once.
            record.run, record.draft = run, draft
            with suppress(UserError, OSError), self._editing_record(lesson) as kept:
                kept.run, kept.draft = run, draft

    def _evidence(self, lesson: Lesson) -> Evidence | None:
        """Return the finished experiment to judge: the lesson's own, or a later attempt at its goal."""
        workspace, requests, history = self._workspace, self._workspace.requests, self._workspace.history
        has_ended = history and workspace.state in ("finished", "diverged")
        is_judged_already = lesson.goal and workspace.lesson_state.record.result
        if history and has_ended and (lesson.kind == "run" or is_judged_already):
            return Evidence(history.config, history.run.path)
        kinds: dict[str, tuple[type[ConfigCommand], SweepReport | LrCurve | OverfitReport | None]] = {
            "comparison": (Sweep, requests.latest(SweepReport)),
            "lr": (FindLr, requests.latest(LrCurve)),
            "overfit": (Overfit, requests.latest(OverfitReport)),
        }
        kind, outcome = kinds.get(lesson.kind, (Sweep, None))
        command = requests.completed(kind)
        return Evidence(command.config, outcome) if command and outcome else None

    def _announce(self, lesson: Lesson, result: Result) -> None:
        banner = self._workspace.banner
        if result.claims or result.goal or result.code or lesson.ask:
            earlier = f"{banner.text} " if banner and banner.is_error else ""
            figures = " m shows the figures." if result.claims else ""
            self._workspace.notify(f"{earlier}{self._next_step(lesson)}{figures}", stays=True)

    def _next_step(self, lesson: Lesson) -> str:
        record = self._workspace.lesson_state.record
        to_do = record.to_do(lesson)
        later = self.lessons[self.lessons.index(lesson) + 1 :]
        if "goal" in to_do and record.result:
            return "For the goal: e changes a setting, and space trains."
        if to_do == ["answer"]:
            return "Shift+A asks you a question about this."
        if to_do:
            return "Space runs the lesson."
        if later and later[0].chapter == lesson.chapter:
            return "Done: n is the next lesson."
        return "That ends the chapter. Shift+W writes your hand-in" + ("; n goes on." if later else ".")


def _num_done(progress: CourseProgress, lessons: Sequence[Lesson]) -> int:
    return sum(not progress.of(lesson).to_do(lesson) for lesson in lessons)
