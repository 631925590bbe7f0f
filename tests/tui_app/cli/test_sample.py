"""The sample command, at the edges of its options."""

from pathlib import Path

import pytest

from engine.data.novelty import SPAN, copied_spans
from engine.events import Sample
from engine.experiment.loaded import marker
from engine.runs.checkpoint import read_header
from tests.helpers import command, tiny, train


@pytest.fixture(params=["bigram", "mlp", "gpt"])
def run(request):
    return train(tiny(request.param, steps=2))


def texts(run, *options):
    return [each["text"] for each in command("sample", run.path, *options, "--json").json["samples"]]


def test_a_seed_repeats_its_samples(run):
    assert texts(run, "--seed", 1) == texts(run, "--seed", 1) != texts(run, "--seed", 2)
    assert texts(run, "--seed", 1, "--top-k", 9999) == texts(run, "--seed", 1)


def test_every_way_of_asking_for_greedy_agrees(run):
    ways = [("--temperature", 0), ("--temperature", 1e-9), ("--top-k", 1), ("--top-p", 1e-9)]
    assert len({text for way in ways for text in texts(run, "-n", 2, "--max-tokens", 9, *way)}) == 1


def test_every_sample_has_a_length_cap(run):
    samples = texts(run, "-n", 50, "--prompt", "ba", "--max-tokens", 3, "--temperature", 1e30)
    assert len(samples) == 50 and max(map(len, samples)) == 5
    assert all(text.startswith("ba") for text in samples)


def test_an_unseen_character_is_named_and_a_long_prompt_cropped(run):
    assert "'Z'" in command("sample", run.path, "--prompt", "baZ").refusal
    result = command("sample", run.path, "--prompt", "ba" * 40, "-n", 1)
    assert "cropped" in result.err and result.out.startswith("ba" * 40)


@pytest.mark.parametrize(
    "option",
    ["--temperature=-1", "--temperature=nan", "--top-k=0", "--top-p=1.5", "--max-tokens=0", "--seed=-1"],
)
def test_an_impossible_option_is_named(option):
    assert option[2:].partition("=")[0].replace("-", "_") in command("sample", "run", option).refusal


def test_a_name_with_a_dot_keeps_it():
    Path("words.txt").write_text("".join(f"st. john{'s' * n}\n" for n in range(1, 6)))
    run = train(tiny("mlp", steps=150, eval_every=150, optimizer="adamw", lr=0.03))
    assert texts(run, "-n", 1, "--temperature", 0)[0].startswith("st. john")


def test_samples_are_marked_as_new_or_copied():
    Path("words.txt").write_text("ab\nba\naa\nbb\n")
    run = train(tiny("bigram", {"data.split": "ordered", "data.fractions": [0.5, 0.5, 0.0]}))
    samples = command("sample", run.path, "-n", 300, "--seed", 0, "--json").json["samples"]
    assert {each["text"] for each in samples if each["copied"]} == {"ab", "ba", "aa", "bb"}


@pytest.mark.parametrize(
    ("text", "cut", "copied"),
    [
        ("st. john", False, True),
        ("st . John", False, True),  # as a word model spaces it
        ("zoe", False, True),  # in the test split
        ("bo", False, True),  # beyond data.limit
        ("st. jo", True, True),
        ("st. jo", False, False),
        ("st. ja", True, False),
        ("", False, False),
    ],
)
def test_new_means_nowhere_in_the_data(text, cut, copied):
    Path("words.txt").write_text("st. john\nana\nbo\nivo\nzoe\n")
    values = {"data.split": "ordered", "data.fractions": [0.6, 0.2, 0.2], "data.limit": 2}
    run = train(tiny("bigram", values))
    assert marker(run, read_header(run.checkpoint_file()))(Sample(text, cut=cut)).copied is copied


def test_what_a_base_run_learned_is_not_new_either():
    base, learned = train(tiny()), Path("words.txt").read_text().split()[0]
    Path("other.txt").write_text("x\ny\nz\n")
    run = train(
        tiny(
            values={
                "data.source": str(Path("other.txt").absolute()),
                "finetune.base": str(base.path.absolute()),
            }
        )
    )
    assert marker(run, read_header(run.checkpoint_file()))(Sample(learned)).copied


def test_copied_running_text_is_found_however_it_is_spaced():
    Path("words.txt").write_text("".join(f"line {n}: the kettle, the ladder.\n" for n in range(50)))
    run = train(tiny("bigram", {"data.kind": "text"}))
    text = "zzz 49 : the kettle , the ladder . zzz"
    [(start, end)] = marker(run, read_header(run.checkpoint_file()))(Sample(text)).copied_spans
    assert text[start:end] == text[4:-4]


def test_a_cut_sample_says_so():
    result = command("sample", train(tiny("bigram")).path, "-n", 50, "--max-tokens", 4, "--seed", 0, "--json")
    assert {(len(each["text"]) == 4, each["cut"]) for each in result.json["samples"]} == {
        (True, True),
        (False, False),
    }
    assert "cut at --max-tokens 4" in result.err


def test_running_text_is_printed_with_its_tabs_and_line_ends():
    Path("words.txt").write_text("if x:\n\treturn y\n" * 30)
    run = train(tiny("bigram", {"data.kind": "text"}))
    assert command("sample", run.path, "--prompt", "x:\n\tr").out.startswith("x:\n\tr")


@pytest.mark.parametrize("start", range(0, 2 * SPAN, 5))
def test_copied_spans_are_found_wherever_they_start(start):
    source = " ".join(map(str, range(100, 200)))
    text = "#" * start + source[7 : 7 + SPAN] + "#" + source[50 : 49 + SPAN] + "#" + source[-40:]
    assert copied_spans(text, source) == [(start, start + SPAN), (len(text) - 40, len(text))]
