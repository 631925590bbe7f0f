"""Samples that are new, distinct, of some length or ending; stops, repeats and files."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import nplm_tui
from engine.export.documents import save_samples
from tests.helpers import command, tiny, train, write_categories
from tui_app.text import unescaped

VERSE = "the cat sat.\nthe dog ran off.\n\na bird sang.\n"


def texts(run, *options):
    return [each["text"] for each in command("sample", run.path, *options, "--json").json["samples"]]


def running_text(**values):
    Path("verse.txt").write_text(VERSE * 200)
    data = {"data.source": str(Path("verse.txt").resolve()), "data.kind": "text", "data.allow_overlap": True}
    return train(tiny("bigram", data | values))


@pytest.mark.parametrize("model", ["bigram", "mlp", "gpt"])
@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_exactly_n_items_meet_every_wish(model, tokenizer):
    run, data = train(tiny(model, {"data.tokenizer": tokenizer}, steps=60)), Path("words.txt").read_text()
    filters = ("--new", "--unique", "--prompt", "b", "--ends-with", "a", "--min-length", 4, "--max-length", 9)
    found = texts(run, "-n", 12, "--seed", 0, *filters)
    assert len(set(found)) == 12 and not set(found) & set(data.split())
    assert all(text[0] + text[-1] == "ba" and 4 <= len(text) <= 9 for text in found)
    assert found == texts(run, "-n", 12, "--seed", 0, *filters)


def test_an_item_is_not_cut_to_fit_a_length():
    Path("long.txt").write_text("\n".join(f"ab{x}{y}z" for x in "cdefg" for y in "hijkl"))
    run = train(tiny("bigram", {"data.source": str(Path("long.txt").resolve())}))
    assert texts(run, "--prompt", "abchz", "--temperature", 0, "-n", 1, "--max-length", 5) == ["abchz"]
    assert texts(run, "--prompt", "abch", "--temperature", 0, "-n", 1, "--max-length", 4) == []


def test_too_few_are_given_with_the_reasons():
    run = train(tiny("bigram"))
    result = command(
        "sample", run.path, "-n", 99, "--unique", "--max-length", 1, "--seed", 0, "--to", "few.txt"
    )
    found = Path("few.txt").read_text().split()
    assert result.status == 1 and 0 < len(found) == len(set(found))
    assert f"Found {len(found)} of 99" in result.err
    assert "were too long" in result.err and "had been drawn before" in result.err
    assert "one item only" in command("sample", run.path, "--unique", "--temperature", 0).err
    with pytest.warns(UserWarning, match="Found 1 of 2"):
        assert len(nplm_tui.load(run.path).sample(2, unique=True, top_k=1, prompt="ba")) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--min-length", 6, "--max-length", 5], "at most 5 characters, and at least 6"),
        (["--prompt", "baba", "--max-length", 3], "at least 4"),
        (["--ends-with", "Z"], "'Z'"),
        (["--stop", "a"], "is for running text"),
        (["--repetition-penalty", 0.5], "repetition_penalty"),
        (["--to", "words.txt"], "exists already"),
    ],
)
def test_what_cannot_be_met_is_refused_at_once(options, words):
    assert words in command("sample", train(tiny("bigram")).path, *options).refusal


def test_new_needs_the_data_and_a_list():
    run = train(tiny("bigram"))
    shutil.move("words.txt", "elsewhere.txt")
    assert "the run's data" in command("sample", run.path, "--new").refusal
    assert "running text" in command("sample", running_text().path, "--new").refusal


@pytest.mark.parametrize("tokenizer", ["char", "word", "bpe"])
def test_a_text_ends_before_its_stop_which_the_prompt_may_hold(tokenizer):
    run, options = (
        running_text(**{"data.tokenizer": tokenizer}),
        ("--prompt", r"sat.\nthe", "--seed", 0, "-n", 4),
    )
    whole, stopped = texts(run, *options), texts(run, *options, "--stop", r".\n")
    start = len("sat.\nthe")
    assert stopped == [text[: text.index(".\n", start)] for text in whole]


def test_a_prompt_of_words_keeps_one_space_and_names_what_is_unknown():
    run = running_text(**{"data.tokenizer": "word"})
    assert texts(run, "--prompt", "a ", "--temperature", 0, "--max-tokens", 1) == ["a bird"]
    assert "1 word that the model sees only as <rare>" in command("sample", run.path, "--prompt", "zebra").err


def test_items_to_order_have_whole_characters():
    Path("han.txt").write_text("\n".join(a + b for a in "山水风花雪月" for b in "东南西北中天"), "utf-8")
    run = train(tiny("bigram", {"data.source": str(Path("han.txt").resolve()), "data.tokenizer": "bpe"}))
    assert "\ufffd" in "".join(texts(run, "-n", 50, "--seed", 0))
    assert "\ufffd" not in "".join(texts(run, "-n", 3, "--seed", 0, "--unique"))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--max-tokens", 1, "--min-length", 9], "token limit"),
        (["--top-k", 2, "--ends-with", "bbbb"], "Top-k"),
    ],
)
def test_the_advice_fits_the_reason(options, advice):
    assert advice in command("sample", train(tiny("bigram")).path, "--max-tokens", 20, *options).err


def test_a_penalty_breaks_a_loop():
    run, greedy = running_text(), ("--temperature", 0, "--max-tokens", 120)
    [looping], [varied] = texts(run, *greedy), texts(run, *greedy, "--repetition-penalty", 1.3)
    passages = [len({text[at : at + 10] for at in range(110)}) for text in (looping, varied)]
    assert passages[0] < 20 and passages[1] > 80


def test_a_file_has_what_would_be_printed_and_a_table_runs_no_formula():
    run = train(tiny("bigram"))
    printed = command("sample", run.path, "--seed", 1).out
    assert "Wrote 10 samples" in command("sample", run.path, "--seed", 1, "--to", "out/a.txt").out
    assert Path("out/a.txt").read_text() == printed
    save_samples(["é", "a\nb"], False, Path("c.json"))
    assert json.loads(Path("c.json").read_bytes()) == ["é", "a\nb"]
    save_samples(["=1+1", "a,\nb"], False, Path("b.csv"))
    with Path("b.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["text"], ["'=1+1"], ["a,\nb"]]


def test_only_a_typed_line_break_is_an_escape():
    assert unescaped(r"a\nb \\n \t \\ c") == "a\nb \\n \\t \\\\ c"


def test_each_category_gets_as_many_and_a_file_keeps_them_apart():
    run = train(tiny("gpt", {"data.source": str(write_categories()), "data.kind": "pairs"}, steps=150))
    order = ("sample", run.path, "--by-category", "-n", 7, "--unique", "--temperature", 0.5, "--seed", 0)
    assert command(*order, "--to", "all.json").status == command(*order, "--to", "all.csv").status == 0
    grouped = json.loads(Path("all.json").read_text("utf-8"))
    assert {name: len(set(items)) for name, items in grouped.items()} == {"Soft": 7, "hard ones": 7}
    assert set("".join(grouped["Soft"])) <= set("lmnsae")
    pairs = [[name, item] for name, items in grouped.items() for item in items]
    assert list(csv.reader(Path("all.csv").read_text("utf-8-sig").splitlines())) == [
        ["category", "text"],
        *pairs,
    ]
    assert command(*order).out.splitlines() == [" -> ".join(pair) for pair in pairs]
    assert "one category" in command(*order, "--prompt", "Soft").refusal
    assert "no categories" in command("sample", train(tiny()).path, "--by-category").refusal
