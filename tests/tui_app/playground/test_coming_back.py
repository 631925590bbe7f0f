"""What the playground shows of work that was done earlier."""

import shutil
from pathlib import Path

import pytest

from tests.helpers import command
from tests.tui_app.playground.driving import in_event_loop, playing, tiny_preset

PROSE = '[lesson]\ntitle = "Title"\nquestion = "Why?"\ntext = "So."\nlook_for = "This."\n'
GOAL = 'goal = { text = "Be large.", check = "parameters > 1000" }\n'


@in_event_loop
async def test_the_run_that_met_a_goal_is_there_after_another_lesson():
    tiny_preset("course/a.toml", PROSE + GOAL)
    tiny_preset("course/b.toml", PROSE)
    async with playing("course") as player:
        for size, tick in (("64", "✓ Goal"), ("8", "✗ Goal")):
            await player.set("hidden_size", size)
            await player.press("escape", "space")
            await player.sees(tick, "finished")
        await player.press("n")
        await player.sees("Lesson 2 of 2")
        await player.press("p")
        await player.sees("Lesson 1 of 2", "✓ Goal", "a-1", "finished")
        assert player.workspace.config.model.hidden_size == 64 and player.workspace.step == 200
        await player.press("x")
        await player.sees("as in the lesson model.hidden_size = 16")
        await player.press("enter")
        await player.sees("a-3", "finished", "You met it before.")
    shutil.rmtree("runs")
    async with playing("course") as player:
        await player.sees("ready", "You met it with model.hidden_size = 64.")


@pytest.mark.parametrize("has_record", [True, False], ids=["recorded", "of release 0.2.0"])
@in_event_loop
async def test_compare_shows_the_sweep_whose_folder_was_opened(has_record):
    line = f"sweep {tiny_preset()} --set train.steps=20 --vary model.block_size=1,2 --seeds 2 --json"
    result = command(*line.split()).json
    folder = Path(result["sweep_dir"])
    if not has_record:
        (folder / "sweep.json").unlink()
    async with playing(str(folder)) as player:
        await player.press("c")
        figures = [f"{row['val_loss_mean']:.3f} ±{row['val_loss_std']:.3f}" for row in result["rows"]]
        await player.sees(f"block_size=1 {figures[0]}", f"block_size=2 {figures[1]}", "best")
        assert "earlier settings" not in player.screen and player.workspace.config.model.hidden_size == 16
        await player.press("down", "space")
        await player.sees("2-block_size=2-seed", "finished")
        (Path(result["rows"][1]["run_dirs"][1]) / "status.json").write_text("{")
        await player.press("c")
        await player.sees(f"block_size=1 {figures[0]}", "status.json")
