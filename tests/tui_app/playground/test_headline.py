"""The playground follows a task's headline metric, even if the task has no validation loss."""

from engine.runs.folder import RunFolder
from tests.engine.tasks.test_other_tasks import Rewards, learning  # noqa: F401 (a fixture)
from tests.tui_app.playground.driving import in_event_loop, playing


@in_event_loop
async def test_the_status_line_and_the_tables_show_the_reward(learning):  # noqa: F811
    learning(Rewards)
    async with playing(None, "model.type=gpt", "train.steps=10") as player:
        await player.train_to_end()
        await player.sees(f"val reward {player.workspace.history.status.metrics['val_reward']:.3f}")
        await player.press("k")
        await player.sees("where validation reward was highest")
        await player.press("escape", "c", "v")
        await player.fill("train.lr=0.00001,0.01")
        await player.sees("variant val reward train", "best")
        await player.until(lambda: "comparing" not in player.screen)
        await player.press("r", "S")
        await player.sees("run, by validation", "reward 0.")
        runs = player.app.main.pane.runs.items
        rewards = [RunFolder(path).status().metrics["val_reward"] for path in runs]
        assert len(rewards) == 3 and rewards == sorted(rewards, reverse=True)
