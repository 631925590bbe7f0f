"""What the playground shows of work that was done earlier."""

import shutil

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
    shutil.rmtree("runs")
    async with playing("course") as player:
        await player.sees("ready", "You met it with model.hidden_size = 64.")
