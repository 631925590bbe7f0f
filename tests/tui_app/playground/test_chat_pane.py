"""A conversation in the playground."""

from tests.engine.finetune.llama import chat_config, saved_llama
from tests.helpers import train
from tests.tui_app.playground.driving import in_event_loop, playing


@in_event_loop
async def test_a_tuned_run_answers_and_then_its_base_beside_it():
    saved_llama()
    async with playing(str(train(chat_config(steps=150, lr=0.02, eval_every=150)).path)) as player:
        await player.press("C")
        await player.fill("what colour is sky")
        await player.sees("you what colour is sky", "model blue")
        await player.press("ctrl+o")
        await player.sees("tuned blue base")
        await player.fill("[/b] again")
        await player.sees("you [/b] again")
        assert player.app.main.pane.exchanges[-1].conversation.turns == (
            "what colour is sky",
            "blue",
            "[/b] again",
        )
        await player.press("ctrl+n")
        await player.sees("Write to the model.")
        await player.fill("what colour is sky")
        await player.sees("tuned blue")
        await player.fill("/new")
        await player.sees("Write to the model.")


@in_event_loop
async def test_a_published_model_opens_on_a_conversation():
    saved_llama()
    async with playing("model") as player:
        await player.sees("before any tuning")
        await player.press("enter")
        await player.fill("sky")
        await player.until(lambda: any(each.done for each in player.app.main.pane.exchanges))
