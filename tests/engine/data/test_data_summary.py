"""What the data command and the data pane show."""

import json
from dataclasses import asdict

from engine.config import DataSettings
from engine.data.corpus import load_corpus
from engine.data.dataset import tokenize
from engine.data.labelled import load_labelled
from engine.data.summary import summarize, summarize_labelled
from engine.data.tokens.making import fit_tokenizer


def summary_of(tmp_path, content, context=3, **values):
    (tmp_path / "data.txt").write_bytes(content.encode())
    settings = DataSettings(source=str(tmp_path / "data.txt"), split="ordered", **values)
    if settings.kind == "labelled":
        summary = summarize_labelled(load_labelled(settings), vocab_size=9)
    else:
        corpus = load_corpus(settings)
        summary = summarize(corpus, tokenize(corpus, fit_tokenizer(settings, corpus.splits)), context)
    assert json.loads(json.dumps(asdict(summary), allow_nan=False)) == asdict(summary)
    return summary


def test_a_list(tmp_path):
    summary = summary_of(tmp_path, "anna\nana\n\nana\nnan\nñ\n")
    assert (summary.items, summary.vocab_size, summary.duplicates) == (5, 4, 1)
    assert summary.split_items == {"train": 4, "val": 1, "test": 0}
    assert summary.split_tokens == {"train": 17, "val": 2, "test": 0}
    assert summary.lengths == {"min": 1, "median": 3, "max": 4}
    assert summary.rare_characters == {"ñ": 1}
    assert summary.examples == [["...", "a"], ["..a", "n"], [".an", "n"], ["ann", "a"], ["nna", "."]]
    assert {("Duplicates", "1 (20.0%)"), ("Note", "Skipped 1 blank line in data.txt.")} < set(summary.rows())


def test_running_text(tmp_path):
    summary = summary_of(tmp_path, "the cat sat on a mat", kind="text")
    assert summary.split_items == {"train": 16, "val": 2, "test": 2}
    assert summary.examples[:2] == [["the", "␣"], ["he ", "c"]]
    assert dict(summary.rows())["Read"] == "20 characters"


def test_text_shorter_than_the_context(tmp_path):
    assert summary_of(tmp_path, "abcde", context=8, kind="text").examples == [["a", "b"], ["ab", "c"]]


def test_control_characters_are_shown_as_text(tmp_path):
    shown = "".join(text for _, text in summary_of(tmp_path, "\x1b[b\n[/x]\n" * 3, kind="text").rows())
    assert shown.isprintable()
    assert "\\x1b[b -> \\n" in shown


def test_classes_are_counted_and_untaught_ones_noted(tmp_path):
    content = "a,yes\nb,no\nc,yes\nd,yes\ne,maybe\n"
    summary = summary_of(tmp_path, content, kind="labelled", text_columns=[1], label_column=2)
    assert (summary.vocab_size, summary.classes) == (9, {"yes": 3, "no": 1, "maybe": 1})
    assert summary.examples[0] == ["a", "yes"]
    assert summary.notes == [
        "No training row has these labels: maybe.",
        "No validation row has these labels: no, yes.",
    ]


def test_many_numbers_are_scores(tmp_path):
    content = "".join(f"text {number},{number / 4}\n" for number in range(21))
    summary = summary_of(tmp_path, content, kind="labelled", text_columns=[1], label_column=2)
    assert not summary.classes
    assert dict(summary.rows())["Scores"] == "min 0, median 2.5, max 5"
