"""The Compare pane, where rows have other tokens or no runs."""

import pytest

from engine.config.files import load_config
from engine.config.root import require_used
from engine.sweeps.plan import grid
from presets import preset_files
from tests.tui_app.playground.driving import in_event_loop, playing
from tui_app.playground.panes.compare import suggestions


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


@in_event_loop
async def test_before_any_sweep_it_suggests_some_and_enter_runs_one():
    async with playing() as player:
        await player.press("c")
        await player.sees("Choose one", "train.lr=", "The learning rate")
        await player.press("down", "enter")
        await player.sees("Vary which settings?", "train.batch_size=")
        await player.press("enter")
        await player.sees("batch_size=", "best")
        assert "Choose one" not in player.screen


@pytest.mark.parametrize("preset", preset_files())
def test_every_suggestion_is_a_grid_that_the_preset_can_run(preset):
    config = load_config(preset)
    for suggestion in suggestions(config)[:-1]:
        variants = grid([suggestion.grid.split()[0]])
        assert len(variants) > 1
        for _, settings in variants:
            require_used(settings, [config.with_values(settings)])
