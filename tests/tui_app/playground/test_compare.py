"""The Compare pane, where rows have other tokens or no runs."""

from tests.tui_app.playground.driving import in_event_loop, playing


@in_event_loop
async def test_tokenizers_are_drawn_and_ranked_in_bits_per_character():
    async with playing() as player:
        await player.press("c", "v")
        await player.fill("data.tokenizer=char,bpe")
        await player.sees("bits/char", "best", "bits (one seed)", "validation bits per character by step")
        assert "cannot be ranked" not in player.screen


@in_event_loop
async def test_a_refused_row_says_why_and_the_rest_run():
    async with playing() as player:
        await player.press("c", "v")
        await player.fill("model.hidden_size=1000000000,4,8")
        await player.sees("failed: model", "should be less than", "best")
        await player.press("enter")  # it has no run to open
        await player.sees("failed: model")
