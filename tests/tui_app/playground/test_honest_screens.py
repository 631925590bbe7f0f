"""The playground shows the data's notes, the checkpoint in use and the run's true state."""

from pathlib import Path

from engine.events import Samples
from engine.runs.folder import RunFolder
from tests.systems.marks import moves_an_open_folder
from tests.tui_app.playground.driving import ENDLESS, NAMES, in_event_loop, playing, tiny_preset
from tui_app.playground.chrome import status_line


@in_event_loop
async def test_notes_show_when_training_starts():
    preset = tiny_preset()
    Path("names.txt").write_text("".join(f"- {name}\n" for name in NAMES))
    async with playing(preset) as player:
        await player.press("space")
        await player.sees("Took the bullets")


@in_event_loop
async def test_the_console_takes_the_best_checkpoint_until_the_latest_is_picked():
    settings = ("data.limit=12", "train.optimizer=adamw", "train.lr=0.01", "train.steps=400")
    async with playing(None, *settings) as player:
        await player.train_to_end()
        await player.press("s")
        await player.sees("Using step")
        await player.until(lambda: player.workspace.requests.latest(Samples))
        assert 0 < player.workspace.requests.latest(Samples).step < 400
        await player.press("escape", "y", *"latest", "enter", "enter")
        await player.sees("at step 400")


@in_event_loop
async def test_raising_and_lowering_the_rate_in_quick_pairs_leaves_it_as_it_was():
    for rate in (0.1, 0.02):
        async with playing(None, ENDLESS, f"train.lr={rate}") as player:
            await player.press("space")
            await player.until(lambda: player.workspace.step)
            await player.press("space")
            for _ in range(12):
                await player.press("+")
                player.workspace.poll()
                await player.press("-")
            await player.until(lambda: len(player.workspace.history.config.changes) == 24)
            assert (
                player.workspace.config.train.lr == rate == player.workspace.history.config.at(10**9).train.lr
            )


@moves_an_open_folder
@in_event_loop
async def test_a_run_that_is_moved_while_it_trains_is_followed():
    async with playing(None, ENDLESS) as player:
        await player.press("space")
        await player.until(lambda: player.workspace.step)
        player.workspace.history.run.path.rename("kept")
        await player.sees("moved to kept", "training")
        step = player.workspace.step
        await player.until(lambda: player.workspace.step > step)
    assert RunFolder(Path("kept")).status().step > step and not list(Path("runs").iterdir())


@in_event_loop
async def test_a_new_file_can_train_the_open_model_further():
    Path("more.txt").write_text("\n".join(name + "na" for name in NAMES))
    async with playing() as player:
        await player.train_to_end()
        first = player.workspace.history
        await player.press("f", *"more.txt", "enter", "down", "enter")
        await player.sees("a new model", "fine-tune this one")
        await player.press("down", "enter")
        await player.train_to_end()
        further = player.workspace.history
        assert further.config.finetune.base == str(first.run.path.resolve())
        assert further.config.data.source.endswith("more.txt")


@in_event_loop
async def test_the_status_line_and_the_chart_give_one_validation_loss():
    async with playing() as player:
        await player.train_to_end()
        history = player.workspace.history
        history.status = history.status.model_copy(update={"metrics": {"val_loss": 1.234}})
        assert "val 1.234" in status_line(player.workspace, 120).plain
