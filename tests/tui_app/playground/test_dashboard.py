import re
from pathlib import Path

import pytest

from engine.config.files import catalogue
from engine.events import Previewed
from engine.pictures import Inside, Traced
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from engine.service.commands import DescribeData, Measure
from tests.engine.finetune.tables import labelled
from tests.helpers import child, outcome, tiny, train, wait_for
from tests.tui_app.playground.driving import ENDLESS, in_event_loop, playing, tiny_preset
from tests.tui_app.playground.test_estimate import WatchedEngine
from tui_app.charts.loss import loss_strip
from tui_app.playground.values import parse_length
from tui_app.playground.widgets.lines import ending

LARGE = (140, 40)
GPT = ("model.type=gpt", "model.style=gpt2", "model.block_size=8", "train.steps=20")
BRAILLE = re.compile("[\u2801-\u28ff]")


@in_event_loop
async def test_settings_loss_samples_and_inside_are_live_together():
    async with playing(None, ENDLESS, size=LARGE) as player:
        await player.press("space")
        requests = player.workspace.requests
        await player.sees("how long", "● validation", "the same seed, earlier", "vowels")
        first = requests.latest(Previewed).step, requests.latest(Inside).step
        await player.set("train.lr", "0.03")
        await player.sees("lr 0.03 *", "● validation", "vowels")
        await player.until(
            lambda: min(requests.latest(Previewed).step, requests.latest(Inside).step) > max(first)
        )
        await player.until(lambda: player.workspace.history.config.changes)
        assert player.workspace.training


@in_event_loop
async def test_a_probe_opens_beside_the_curve_and_z_enlarges_the_pane_in_focus():
    async with playing(size=LARGE) as player:
        await player.train_to_end()
        await player.press("o")
        await player.sees("passed", "● validation", "vowels")
        await player.press("z")
        await player.sees("context next guess", "z shrinks")
        assert "vowels" not in player.screen
        await player.press("escape")
        await player.sees("● validation", "vowels")
        assert "passed" not in player.screen
        await player.pilot.click("#inside", offset=(5, 5))
        assert player.app.main.pane.ID == "inside"


@pytest.mark.parametrize("key", ["e", "s"])
@in_event_loop
async def test_a_small_screen_keeps_a_strip_of_the_curve(key):
    async with playing() as player:
        await player.train_to_end()
        await player.press(key)
        await player.sees("● val ", "200 steps")
        assert BRAILLE.search(player.screen) and "bigram" not in player.screen


@in_event_loop
async def test_the_diagram_follows_the_form_and_builds_nothing():
    async with playing(size=LARGE, engine=(engine := WatchedEngine())) as player:
        await player.sees("An MLP: 523 parameters", "3×4", "... → ")
        assert not engine.measured
        await player.press("e", "/", *"embedding_dim", "enter", *"77")
        await player.sees("3×77")
        await player.press("escape")
        await player.sees("3×4")
        await player.set("model.type", "gru")
        await player.sees("A GRU", "candidate")
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize("preset", ["shakespeare-quick", "gpt1-classify"])
@in_event_loop
async def test_opening_a_preset_downloads_nothing(preset):
    async with playing(preset, size=LARGE) as player:
        await player.sees("to fetch and read the data")
        player.app.redraw()
        assert not any(map(player.workspace.requests.running, (DescribeData, Measure)))
        assert not player.workspace.requests.failure(DescribeData)


@in_event_loop
async def test_the_form_folds_the_rest_and_asks_how_long_once():
    async with playing(size=(100, 30)) as player:
        await player.press("e")
        await player.sees("more settings", "hidden_size")
        assert "weight_decay" not in player.screen
        await player.press("down", *"2 epochs", "enter")
        await player.sees("2 epochs *")
        await player.press(*"1.5 min", "enter")
        await player.sees("1.5 minutes *")
        await player.press(*"3 weeks")
        await player.sees("weeks is not a unit")
        await player.press("escape", *"300", "enter", "pagedown", "pagedown", "enter")
        await player.sees("weight_decay")
        train = player.workspace.config.train
        assert (train.steps, train.epochs, train.minutes) == (300, None, None)


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("5,000", {"train.steps": 5000}),
        ("1e4 steps", {"train.steps": 10_000}),
        ("1 Epoch", {"train.epochs": 1}),
        ("30s", {"train.minutes": 0.5}),
        ("2 h", {"train.minutes": 120}),
    ],
)
def test_a_length_as_people_type_it(typed, values):
    assert parse_length(typed) == values


@in_event_loop
async def test_the_browser_has_every_preset_by_purpose_with_its_whole_description():
    assert all(preset.time and preset.purpose != "Others" for preset in catalogue())
    async with playing() as player:
        await player.press("b", *"gpt1-pre")
        await player.sees("Running text", "library of books.")


@in_event_loop
async def test_trace_walks_the_stages_and_switches_a_head_and_a_block_off():
    async with playing(None, *GPT, size=LARGE) as player:
        await player.train_to_end()
        await player.press("T", "enter", *"mala", "enter")
        await player.sees(".mal → a", "loss")
        await player.press("left")
        await player.sees(".ma → la")
        pane, traced = player.app.main.pane, player.workspace.requests.latest(Traced)
        await player.press(*["down"] * next(n for n, s in enumerate(traced.stages) if "softmax" in s.name))
        await player.sees("head 1 of 2", "engine/models/gpt.py", "self.softmax(scores)")
        await player.press("v", "h")
        await player.sees("off block 0 head 1.", "Validation")
        await player.press("h", "H")
        await player.sees("off block 0.", "block 0 (off)")
        await player.press("H")
        await player.until(lambda: player.workspace.requests.latest(Traced) == traced)
        for _ in pane.stages.items:
            await player.press("down")
        await player.sees("-log p(l)")


@pytest.mark.parametrize("plain", ["", "--ascii", "NO_COLOR"])
@in_event_loop
async def test_a_heatmap_has_colours_or_shades_and_a_cursor_that_reads_it(plain, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1") if plain == "NO_COLOR" else monkeypatch.delenv(
        "NO_COLOR", raising=False
    )
    async with playing(None, "model.type=bigram", ascii_only=plain == "--ascii") as player:
        await player.train_to_end()
        await player.press("i", "left")
        await player.sees("bigram table")
        await player.press("down", "shift+right", "shift+right")
        table = player.workspace.requests.latest(Inside).heatmaps[0]
        await player.sees(f"[{table.rows[1]}, {table.columns[2]}] {table.values[1, 2]:.1%}")
        assert ("▀" in player.screen) == (not plain) and ("▒" in player.screen) == (plain == "NO_COLOR")


@in_event_loop
async def test_a_folder_of_runs_opens_sorted_and_is_drawn_against_tokens_or_seconds():
    for lr in (0.5, 0.001, 0.05):
        train(tiny(lr=lr))
    Path("runs").rename("night")
    async with playing("night") as player:
        await player.press("S")
        await player.sees("by validation")
        assert re.findall(r"tiny-(\d)", player.screen) == ["1", "3", "2"]
        for unit in ("tokens", "seconds", "step"):
            await player.press("X")
            await player.sees(f"validation loss by {unit}")


@in_event_loop
async def test_one_more_minute_is_counted_at_the_runs_pace():
    async with playing() as player:
        await player.train_to_end()
        await player.press("U")
        await player.until(lambda: player.workspace.step > 200)
        assert player.workspace.config.train.steps > 10_000


@in_event_loop
async def test_space_stops_a_run_that_another_process_trains():
    with child("run", tiny_preset(), "--set", ENDLESS, "--out", "far") as process:
        wait_for(lambda: RunFolder(Path("far")).progress_file.exists())
        async with playing("far") as player:
            await player.sees("following", " left", "space stop")
            await player.press("space")
            await player.sees("Another process is training far")
            await player.press("enter")
            await player.sees("paused")
        assert "Saved." in outcome(process).err


@in_event_loop
async def test_stop_pauses_a_run_that_the_playground_trains():
    async with playing(None, ENDLESS) as player:
        await player.press("space")
        await player.until(lambda: player.workspace.step)
        player.workspace.history.run.stop_file.touch()
        await player.sees("stopped on request", "paused")
        step = player.workspace.step
        await player.press("space")
        await player.until(lambda: player.workspace.step > step)


@in_event_loop
async def test_a_refused_text_can_be_replaced_in_the_attention_view():
    async with playing(None, *GPT) as player:
        await player.train_to_end()
        await player.press("i", "left")
        await player.sees("block 0 head 0")
        await player.press("enter", *"É", "enter")
        await player.sees("never seen")
        await player.press("enter", "ctrl+u", *"mala", "enter")
        await player.sees("block 0 head 0")


@in_event_loop
async def test_a_trace_keeps_words_apart_and_marks_what_is_beyond_the_context():
    Path("tale.txt").write_text("the cat sat on the mat and the dog ran off " * 60)
    words = ("data.source=tale.txt", "data.kind=text", "data.tokenizer=word", "data.allow_overlap=true")
    async with playing(None, *words, "model.block_size=2", "train.steps=5") as player:
        await player.train_to_end()
        await player.press("T", "enter", *"the cat sat on", "enter")
        await player.sees("the │ cat sat → on")


def test_a_long_context_keeps_its_end():
    assert [ending(text, 4) for text in ("abcd", "abcde", "一二三")] == ["abcd", "…cde", "… 三"]


def test_a_fine_tuning_runs_strip_draws_the_loss_that_it_quotes():
    """The task's, which is near validation's. With the text's loss added, it would be far above."""
    history = RunHistory(train(labelled("classify", {"finetune.lm_weight": 50}, steps=40)))
    assert BRAILLE.search(loss_strip(history, 60, 3).plain.splitlines()[-1])
