import os
from pathlib import Path

import pytest
from rich.cells import cell_len

from engine.course.lessons import load_lessons
from engine.errors import UserError
from engine.events import Samples
from tests.helpers import command
from tests.systems.marks import names_files_freely
from tests.tui_app.playground.driving import ENDLESS, NAMES, in_event_loop, playing, tiny_preset
from tui_app.playground.launch import launch

HOSTILE = "[/x][b\x1b[2J李明"
SHOWN = "[/x][b\\x1b[2J李明"


@in_event_loop
async def test_the_console_samples_while_training():
    async with playing(None, ENDLESS) as player:
        await player.press("space")
        await player.until(lambda: player.workspace.step)
        await player.press("s")
        await player.fill("ma")
        await player.sees("surprise ma", "copied from the data", "next")
        await player.until(lambda: player.workspace.requests.latest(Samples).samples[0].text.startswith("ma"))
        await player.press("q")
        await player.sees("'q'")
        await player.press("backspace", "tab", "tab", "ctrl+u", *"-1", "enter")
        await player.sees("temperature = -1")
        await player.press("escape", "v")
        await player.sees("one seed, as training went on")
        assert player.workspace.training


@in_event_loop
async def test_probes_change_nothing_until_the_rate_is_applied():
    async with playing() as player:
        await player.press("o")
        await player.sees("passed", "floor", "guess")
        await player.press("l")
        await player.sees("suggested", "use this rate")
        suggested = player.app.main.pane.suggestion
        assert not list(Path().glob("runs/*"))
        await player.press("enter")
        assert player.workspace.config.train.lr == suggested


@pytest.mark.parametrize(
    ("model", "views"),
    [
        ("gpt", ("PCA", "logits", "size", "update/weights by step", "next map")),
        ("bigram", ("has no", "logits", "has no", "has no", "bigram table")),
    ],
)
@in_event_loop
async def test_looking_inside(model, views):
    async with playing(None, f"model.type={model}", *["train.steps=5"] * (model != "bigram")) as player:
        await player.press("i")
        await player.train_to_end()
        for expected in views:
            await player.sees(expected)
            await player.press("right")


@in_event_loop
async def test_a_sweep_is_ranked_and_its_runs_can_be_compared_and_opened():
    async with playing(size=(140, 40)) as player:
        await player.press("c", "v")
        await player.fill("model.blok_size=1,3")
        await player.sees("Did you mean model.block_size?")
        await player.press("ctrl+u")
        await player.fill("model.block_size=1,3 seeds=2")
        await player.sees("best", "seed noise")
        await player.until(lambda: not player.workspace.requests.busy)  # so that the broken run is the newest
        Path("runs/broken").mkdir()
        Path("runs/broken/config.toml").write_text("[")
        await player.press("r")
        await player.sees("not valid TOML")
        await player.press("down", *"vvvv")
        await player.sees("model.block_size", "seed 1")
        await player.press("enter")
        await player.sees("✓ finished 200/200")


@in_event_loop
async def test_a_report_never_replaces_a_file():
    Path("tiny-1-report.html").write_text("mine")
    async with playing() as player:
        await player.train_to_end()
        await player.press("w")
        await player.sees("Wrote tiny-1-report-2.html")
    assert Path("tiny-1-report.html").read_text() == "mine"
    assert "<html" in Path("tiny-1-report-2.html").read_text("utf-8")


@in_event_loop
async def test_a_picked_file_is_described_and_an_error_leads_to_its_setting():
    Path("mine").mkdir()
    Path("mine/old.txt").write_bytes("\n".join(["åsa", *NAMES]).encode("latin-1"))
    async with playing() as player:
        await player.press("f", *"min", "enter", *"old", "enter", "down", "enter")
        await player.sees("data.encoding")
        await player.press("e", "enter", *"latin-1", "enter", "d")
        await player.sees(f"{len(NAMES) + 1} items", "å")


@in_event_loop
async def test_fine_tuning_shows_its_answers_and_labels_typed_text():
    Path("rows.csv").write_text("name,kind\n" + "".join(f"{n},{n[-1] == 'a'}\n" for n in NAMES))
    table = ("data.source=rows.csv", "data.kind=labelled", "data.text_columns=name", "data.label_column=kind")
    model = ("finetune.base=none", "model.type=gpt", "model.block_size=12", "train.steps=10")
    async with playing(None, *table, *model) as player:
        await player.train_to_end()
        await player.sees("● accuracy", "L3", "L2", "L1")
        await player.press("a")
        await player.sees("truth \\ answer", "commonest label")
        await player.press("enter", *"mala")
        await player.sees("answer", "True", "False")


@names_files_freely
@in_event_loop
async def test_hostile_text_is_shown_as_text():
    name = HOSTILE.replace("/", "")
    escaped = HOSTILE.replace("\x1b", "\\u001b")
    fields = "".join(f'{key} = "{escaped}"\n' for key in ("title", "question", "text", "look_for"))
    tiny_preset("course/a.toml", f"[lesson]\n{fields}")
    Path("course/names.txt").write_text("\n".join(HOSTILE + n for n in NAMES), encoding="utf-8")
    Path(name).touch()
    Path(os.fsdecode(b"not-utf-8-\xff")).touch()
    async with playing("course", "train.steps=30") as player:

        async def check(*expected):
            await player.sees(*expected)
            assert "\x1b" not in player.screen
            assert max(map(cell_len, player.screen.splitlines())) <= 80

        await check(SHOWN)
        await player.train_to_end()
        for keys, expected in [
            (["d"], "Characters"),
            (["o"], "guess"),
            (["i"], "李"),
            (["b", *"lesson", "down"], "lesson 1"),
            (["escape", "f"], "not-utf-8-\\udcff"),
            (["escape", "s", *"[/x]", "enter"], "surprise [/x]"),
        ]:
            await player.press(*keys)
            await check(expected)
        player.app.main.pane.prompt.insert_text_at_cursor("\x1b[2J")
        await check("\\x1b[2J")
        await player.press("escape", "ctrl+p", *"lesson 1")
        await check("Commands", "lesson 1")


@in_event_loop
async def test_ascii_mode_draws_nothing_else():
    async with playing(ascii_only=True) as player:
        await player.press("space")
        await player.sees("finished", "***")
        for key, expected in (("t", "bigram"), ("i", "vowels"), ("e", "parameters"), ("?", "Getting around")):
            await player.press(key)
            await player.sees(expected)
            assert player.screen.isascii()


@in_event_loop
async def test_every_lesson_shows_whole_on_a_small_screen_and_says_what_to_press():
    lessons = load_lessons()
    async with playing(str(lessons[0].path)) as player:
        for lesson in lessons:
            await player.sees(
                lesson.question, lesson.text, lesson.predict.question if lesson.predict else lesson.look_for
            )
            assert player.screen.splitlines()[-1].startswith(" space ")
            await player.press("n")


@in_event_loop
async def test_the_mouse_and_the_palette_reach_what_keys_do():
    async with playing() as player:
        await player.pilot.click("#tabs", offset=(9, 0))
        await player.sees("batch_size")
        await player.pilot.click("#settings Outline", offset=(5, 2))
        await player.sees("❯ how long")
        await player.press("ctrl+p", *"mlp-2d", "enter", "ctrl+p", *"raise rate", "enter")
        await player.sees("nplm-tui mlp-2d", "The learning rate is now")


@pytest.mark.parametrize(
    ("target", "assignments", "complaint"),
    [
        ("mlp-clasic", [], "Did you mean mlp-classic"),
        (".", [], "lesson"),
        ("mlp", ["train.lr=x"], "train.lr"),
    ],
)
def test_bad_input_is_refused_before_the_app_starts(target, assignments, complaint):
    with pytest.raises(UserError, match=complaint):
        launch(target, assignments)


@in_event_loop
async def test_the_console_samples_to_order_and_saves():
    async with playing() as player:
        await player.train_to_end()
        await player.press("s", *["tab"] * 6, "7", "tab", "y", "tab", "y", "tab", "a", "enter")
        await player.sees("10 new, 0 copied")
        await player.until(
            lambda: all(each.text[-1:] == "a" for each in player.workspace.requests.latest(Samples).samples)
        )
        await player.until(lambda: not player.workspace.requests.busy)
        await player.press("ctrl+s", "enter")
        await player.sees("Saved 10 samples")
        same = command("sample", "runs/tiny-1", "--seed", 7, "--new", "--unique", "--ends-with", "a").out
        assert Path("tiny-samples.txt").read_text() == same
        await player.press("tab", "tab", "1", "enter")
        await player.sees("Found 1 of 10. Of")
