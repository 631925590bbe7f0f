import shutil
from pathlib import Path

import pytest

from engine.config.files import load_config
from engine.errors import UserError
from engine.runs.folder import RunFolder
from engine.service.open_run import OpenRun
from tests.helpers import write_words
from tests.systems.marks import moves_an_open_folder
from tests.tui_app.playground.driving import ENDLESS, in_event_loop, playing, tiny_preset
from tui_app.playground.panes.train import TrainPane

FIRST, SECOND = RunFolder(Path("runs/tiny-1")), RunFolder(Path("runs/tiny-2"))


@in_event_loop
async def test_stepping_pausing_and_pacing():
    async with playing(None, ENDLESS) as player:
        await player.press("[", "[", ".")
        await player.sees("‖ paused 1/")
        await player.press(".")
        await player.sees("‖ paused 2/")
        await player.press("space")
        await player.sees("▶ training", "pace 300/s", "uniform guess")
        await player.until(lambda: player.workspace.step > 10)
        await player.press("space")
        await player.until(lambda: FIRST.status().status == "stopped")
        assert FIRST.status().step > 10


@in_event_loop
async def test_a_live_change_is_logged_and_a_new_model_starts_a_new_run():
    async with playing(None, ENDLESS) as player:
        await player.press("space")
        await player.until(lambda: player.workspace.step)
        await player.press("+")
        await player.sees("┊", "lr 0.3")
        await player.set("model.block_size", "5")
        await player.sees(f"{FIRST.path} is kept", str(SECOND.path))
    assert [change.set for change in FIRST.config().changes] == [{"train.lr": 0.3}]
    assert (SECOND.config().model.block_size, SECOND.config().train.lr) == (5, 0.3)
    assert FIRST.status().step > 0


@in_event_loop
async def test_divergence_is_explained_and_a_restart_can_undo_the_change():
    async with playing(None, ENDLESS) as player:
        await player.press(".")
        await player.sees("‖ paused 1/")
        await player.set("train.lr", "1e30")
        await player.press("space")
        await player.sees("✗ diverged", "blew up")
        await player.press("x")
        await player.sees("as it began", "train.lr = 0.1")
        await player.press("enter")
        await player.sees(str(SECOND.path), "▶ training")
    assert SECOND.config().train.lr == 0.1


@in_event_loop
async def test_training_further_scoring_the_test_split_and_forking():
    async with playing() as player:
        await player.train_to_end()
        await player.press("u")
        await player.sees("✓ finished 300/300")
        await player.press("!", "down", "enter")
        assert FIRST.test_score_count() == 0
        await player.press("!", "enter")
        await player.sees("Scored once")
        await player.press("k", "enter")
        await player.until(lambda: player.workspace.history.run.path != FIRST.path)
        assert player.workspace.step == 300
    assert FIRST.test_score_count() == 1


@in_event_loop
async def test_the_form_checks_as_you_type_and_saves_a_preset():
    async with playing() as player:
        await player.press("e")
        await player.sees("parameters", "steps in about")
        await player.press("enter", *"-1")
        await player.sees("train.lr = -1.0: should be")
        await player.press("enter", "escape")
        assert player.workspace.config.train.lr == 0.1
        await player.press("enter", "up", "enter", "down", *"75", "enter", "ctrl+s")
        await player.fill("tiny.toml")
        await player.sees("File exists")
        await player.press("ctrl+u")
        await player.fill("mine.toml")
    assert load_config("mine.toml") == load_config("tiny.toml", ["train.lr=0.3", "train.steps=75"])


@in_event_loop
async def test_another_process_is_followed_and_left_alone():
    async with playing(None, ENDLESS) as trainer:
        await trainer.press("[", "space")
        await trainer.until(lambda: trainer.workspace.step)
        async with playing(str(FIRST.path)) as watcher:
            await watcher.sees("▶ following")
            seen = watcher.workspace.step
            await watcher.until(lambda: watcher.workspace.step > seen)
            await watcher.press("space")
            await watcher.sees("Another process")
        assert FIRST.status().status == "training"


@moves_an_open_folder
@in_event_loop
async def test_a_run_deleted_under_the_playground_leaves_it_up():
    async with playing(None, ENDLESS) as player:
        await player.press("space")
        await player.until(lambda: player.workspace.step)
        FIRST.path.rename("gone")
        shutil.rmtree("gone")
        await player.until(lambda: not player.workspace.training)
        await player.press("x")
        await player.sees("▶ training")


@in_event_loop
async def test_a_late_failure_of_the_last_run_is_not_blamed_on_the_next(monkeypatch):
    def fail(*_):
        raise UserError("The disk is full.")

    monkeypatch.setattr(OpenRun, "pause", fail)
    async with playing(None, ENDLESS) as player:
        player.workspace.pause()
        player.workspace.start()
        await player.until(lambda: player.workspace.step)
        await player.sees("▶ training", "The disk is full.")


@in_event_loop
async def test_a_tick_while_the_app_closes_leaves_the_detached_panes_alone():
    ticked = []
    async with playing() as player:
        app, close_all = player.app, player.app._close_all

        async def tick_then_close():
            app.main.pane.tick = lambda: ticked.append(True) or False
            app._tick()
            await close_all()

        app._close_all = tick_then_close
    assert not ticked


@in_event_loop
async def test_a_crash_in_the_interface_still_saves(monkeypatch):
    monkeypatch.setattr(TrainPane, "action_log", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        async with playing(None, ENDLESS) as player:
            await player.press("space")
            await player.until(lambda: player.workspace.step)
            reached = player.workspace.step
            await player.press("g")
    assert FIRST.status().step >= reached


@in_event_loop
async def test_a_teachers_lessons_step_in_order_and_leaving_one_saves_it():
    for name, more in (("a", ""), ("b", 'vary = ["model.block_size=1,2"]')):
        lesson = (
            f'[lesson]\ntitle = "Title {name}"\nquestion = "Why?"\ntext = "So."\nlook_for = "It."\n{more}'
        )
        tiny_preset(f"course/{name}.toml", lesson)
    async with playing("course", ENDLESS) as player:
        await player.sees("Lesson 1 of 2 · Title a", "Why?", "So.", "Look for: It.", "space train")
        await player.press("space")
        await player.until(lambda: player.workspace.step)
        await player.press("n")
        await player.sees("Title b", "space compare")
        await player.until(lambda: RunFolder(Path("runs/a-1")).status().step)
        await player.press("n")
        await player.sees("the last lesson")
        await player.press("p")
        await player.sees("Title a", "● ready")


@pytest.mark.parametrize(("keys", "fractions"), [((), [0.8, 0.1, 0.1]), (("down",), [0.5, 0.5, 0.0])])
@in_event_loop
async def test_on_a_new_file_only_a_model_that_is_trained_further_keeps_its_split(keys, fractions):
    write_words("other.txt")
    async with playing(None, "data.fractions=0.5,0.5,0", "train.steps=20") as player:
        await player.train_to_end()
        await player.press("f", *"other.txt", "enter", "down", "enter")
        await player.sees("fine-tune this one")
        await player.press(*keys, "enter")
        await player.until(lambda: player.workspace.config.data.source.endswith("other.txt"))
        assert player.workspace.config.data.fractions == fractions
