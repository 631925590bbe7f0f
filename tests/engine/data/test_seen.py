"""Overlap with all that a base's weights have seen is reported, whatever became of the files."""

import re
import shutil
import textwrap
from pathlib import Path

import pytest

from engine.data import seen as records
from engine.data.loading import load_data
from engine.data.overlap import text_overlap
from engine.data.seen import seen_in, shares_seen
from tests.helpers import command, tiny, train, write_preset, write_words

KINDS = pytest.mark.parametrize("kind", ["text", "lines"])


def text(seed, count):
    """Lines of three words, which never repeat by chance."""
    words = write_words("scratch.txt", 3 * count, seed).read_text().split()
    return "".join(" ".join(words[at : at + 3]) + "\n" for at in range(0, len(words), 3))


def on(name, content, kind, base=None, **values):
    Path(name).write_text(content)
    values |= {"data.source": str(Path(name).resolve()), "data.kind": kind, "data.split": "ordered"}
    return tiny("gpt", values | ({"finetune.base": str(Path(base).resolve())} if base else {}), steps=2)


def result(config):
    return command("run", write_preset(config), "--json").json


@pytest.mark.parametrize(
    "kind, then", [("text", "text"), ("lines", "lines"), ("text", "lines"), ("lines", "text")]
)
def test_text_put_in_front_of_the_bases_file_hides_nothing(kind, then):
    base = train(on("book.txt", text(1, 500), kind))
    name = "book.txt" if kind == then else "more.txt"
    found = result(on(name, text(2, 2000) + text(1, 500), then, base.path))
    assert found["val_overlap"] == pytest.approx(1, abs=0.05)
    assert any("what the base trained on" in note for note in found["notes"])


@KINDS
def test_nor_does_a_base_in_between_or_deleting_it_all(kind):
    first = train(on("book.txt", text(1, 500), kind))
    second = train(on("other.txt", text(3, 300), kind, first.path))
    assert command("fork", second.path, "--out", "fork").status == 0
    for folder in (first.path, second.path):
        shutil.rmtree(folder)
    Path("other.txt").unlink()
    assert result(on("book.txt", text(2, 2000) + text(1, 500), kind, "fork"))["val_overlap"] > 0.95
    assert "val_overlap" not in result(on("book.txt", text(4, 600), kind, "fork"))


@pytest.mark.parametrize(
    "rearranged",
    [
        lambda book: textwrap.fill(book, 60, subsequent_indent="  "),
        lambda book: "".join(sorted(book.splitlines(True))),
    ],
    ids=["wrapped anew", "sorted"],
)
def test_nor_does_another_layout_of_the_same_text(rearranged):
    base = train(on("book.txt", text(1, 500), "text"))
    found = result(on("edition.txt", text(2, 1600) + rearranged(text(1, 400)), "text", base.path))
    assert found["val_overlap"] > 0.9


def test_another_edition_in_a_runs_own_data_is_overlap_too():
    assert text_overlap(text(1, 500), textwrap.fill(text(1, 200), 60)) > 0.95


def test_an_older_base_is_judged_by_its_files_only_while_they_are_unchanged():
    first = train(on("book.txt", text(1, 500), "text"))
    second = train(on("other.txt", text(3, 300), "text", first.path))
    first.seen_file.unlink()
    second.seen_file.unlink()
    further = on("more.txt", text(2, 2000) + text(1, 500), "text", second.path)
    assert result(further)["val_overlap"] > 0.95

    Path("book.txt").write_text(text(5, 500))
    third = result(further)
    assert any("book.txt, which has changed" in note for note in third["notes"])
    fourth = result(on("last.txt", text(6, 300), "text", third["run_dir"]))
    assert any("book.txt, which has changed" in note for note in fourth["notes"])


def test_an_export_has_no_record_that_could_give_a_row_away():
    run = train(on("book.txt", text(1, 500), "lines"))
    assert command("export", run.path, "--to", "out").status == 0
    assert not Path("out", run.seen_file.name).exists()
    assert text(1, 1).strip().encode() not in run.seen_file.read_bytes()


@KINDS
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_sample_of_large_data_gives_the_same_share(kind, share, monkeypatch):
    monkeypatch.setattr(records, "MOST_HASHES", 1000)
    config = on("book.txt", book := text(1, 20_000), kind)
    seen = seen_in(config.data, load_data(config))
    assert max(len(seen.sets[0].lines), len(seen.sets[0].passages)) == pytest.approx(1000, rel=0.1)
    held_out = "".join(book.splitlines(True)[77 : 77 + int(8000 * share)]) + text(2, int(8000 * (1 - share)))
    Path("val.txt").write_text(held_out)
    data = load_data(on("new.txt", text(3, 100), kind, **{"data.val_source": str(Path("val.txt").resolve())}))
    assert shares_seen(seen, kind, data)["val"] == pytest.approx(share, abs=0.1)


def test_a_text_that_repeats_a_little_of_itself_is_not_blamed_on_the_base():
    book = text(1, 8000) + text(1, 40) + text(2, 1960)
    base = train(on("book.txt", book, "text"))
    assert "val_overlap" not in result(on("book.txt", book, "text", base.path))


def test_stock_openings_are_no_overlap():
    def stories(seed):
        opening = "Once upon a time, there was a little girl named Lily. She loved to play outside with "
        lines = text(seed, 3000).splitlines()
        return "".join(f"{opening}{' '.join(lines[at : at + 20])}\n" for at in range(0, 3000, 20))

    assert text_overlap(stories(1), stories(2)) < 0.01


@pytest.mark.parametrize(
    "kind, theirs",
    [
        ("text", {"data.fractions": [0.95, 0.05, 0.0]}),
        ("lines", {"data.fractions": [0.95, 0.05, 0.0]}),
        ("lines", {"data.split": "grouped"}),
    ],
)
def test_the_advice_on_splitting_works(kind, theirs):
    base = train(on("book.txt", text(1, 500), kind).with_values(theirs))
    preset = write_preset(on("book.txt", text(1, 500), kind, base.path))
    advice = re.findall(r'(data\.\w+) = (\[.*?\]|"\w+")', command("run", preset).refusal)
    assert [key for key, _ in advice] == list(theirs)
    options = [word for key, value in advice for word in ("--set", f"{key}={value}")]
    assert "val_overlap" not in command("run", preset, *options, "--json").json


def test_no_split_is_advised_where_none_would_help():
    base = train(on("book.txt", text(1, 500), "lines").with_values({"data.split": "grouped"}))
    preset = write_preset(on("book.txt", text(1, 500), "text", base.path))
    assert re.findall(r"data\.\w+", command("run", preset).refusal) == ["data.allow_overlap"]


def test_hashes_stay_as_stored_runs_have_them():
    config = on("book.txt", "The quick brown fox jumps over the lazy dog.\n" * 5, "text")
    [stored] = seen_in(config.data, load_data(config)).sets
    assert (stored.lines.tolist(), stored.passages.tolist()) == (
        [7659178280553623720],
        [9291453040795683807],
    )
