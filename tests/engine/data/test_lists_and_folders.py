"""What is ambiguous is refused with the setting that settles it, and what only looks like a mark is kept."""

import gzip
from pathlib import Path

import openpyxl
import pytest

from engine.config import DataSettings
from engine.data.corpus import load_corpus
from engine.data.files import reading
from engine.errors import UserError
from tests.helpers import command, tiny, train, write_preset, write_words

PROSE = "".join(f"On day {day} the kettle sang.\n" for day in range(30))


def save(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(source, **settings):
    corpus = load_corpus(DataSettings(source=source, split="ordered", **settings))
    return [item for part in corpus.splits.values() for item in part], " ".join(corpus.notes)


def text_of(source, **settings):
    parts, notes = read(source, kind="text", **settings)
    return "".join(parts), notes


@pytest.mark.parametrize(
    "items",
    [
        ["12 angry men", "3 women", "2001 nights", "8 mile"],
        ["apollo 11", "apollo 12", "apollo 13", "gemini 4", "gemini 5"],
        ['"Well," said Faro.', '"No," she said.', '"Go," he said.'],
        ["3.5 inch", "1.25 cups", "2.0 beta"],
        ["-ing", "-ed", "*star", "+plus"],
        ["1. fc köln", "hertha", "bayern", "schalke"],
        ["#love", "#cats", "#tea"],
        [
            "the rain falls on the roof, softly,",
            "the wind comes down the hill,",
            "and then the night is over",
        ],
    ],
)
def test_what_only_looks_like_a_mark_stays(items):
    save({"list.txt": "\n".join(items)})
    assert read("list.txt")[0] == items


@pytest.mark.parametrize(
    ("content", "setting", "items"),
    [
        ("- ana\nrui\n- eva\nivo\n", "bullets", ["ana", "eva"]),
        ("3 ana\n9 rui\n1 eva\n4 ivo\n2 zoe\n", "bullets", ["ana", "rui", "eva", "ivo", "zoe"]),
        ("ana rui eva ivo\n", "words", ["ana", "rui", "eva", "ivo"]),
        ("a, b, c\nd, e, f\n", "commas", list("abcdef")),
        ("a, b, c\nd, e, f, g\nh, i, j, k, l\nm\n", "commas", list("abcdefghijklm")),
    ],
)
def test_an_ambiguous_list_names_the_setting_that_settles_it(content, setting, items):
    save({"list.txt": content})
    with pytest.raises(UserError, match=rf'data\.items.*"{setting}"'):
        read("list.txt")
    assert read("list.txt", items=setting)[0] == items


def test_lines_can_be_taken_as_they_stand():
    save({"list.txt": "# towns 1\n1. ana 5\n2. rui 6\n"})
    assert read("list.txt", items="lines")[0] == ["# towns 1", "1. ana 5", "2. rui 6"]


@pytest.mark.parametrize("tokenizer", ["char", "word", "bpe"])
def test_poems_keep_their_lines_from_the_file_to_the_samples(tokenizer):
    poems = [f"ba be\nbo {'la ' * n}li" for n in range(12)]
    save({"words.txt": "\n\n".join(poems)})
    assert 'data.items = "paragraphs"' in read("words.txt")[1]
    assert read("words.txt", items="paragraphs")[0] == poems
    values = {"data.items": "paragraphs", "data.tokenizer": tokenizer, "model.block_size": 4}
    run = train(tiny("mlp", values, steps=100, optimizer="adamw", lr=0.03, eval_every=100))
    sample = command("sample", run.path, "--temperature", 0, "-n", 1, "--json").json["samples"][0]
    assert sample["text"].startswith("ba be\nbo l")


def test_a_folder_is_its_prose_and_counts_what_was_left_out():
    save({"notes/day.md": PROSE, "notes/images/a.svg": "<svg/>" * 999, "notes/theme.js": "f();" * 999})
    text, notes = text_of("notes")
    assert text == PROSE
    assert "Read 1 file (1 .md)" in notes and "left out 2 files (1 .js, 1 .svg)" in notes
    assert text_of("notes/**/*.js")[0] == "f();" * 999
    assert len(text_of("notes", files="all")[0]) > 10 * 999


def test_source_code_is_read_unless_prose_makes_that_ambiguous():
    save({"code/a.py": "a = 1\n" * 9, "code/b.py": "b = 2\n" * 9, "code/logo.svg": "<svg/>"})
    assert text_of("code")[0] == "a = 1\n" * 9 + "b = 2\n" * 9
    save({"code/README.md": "Some code."})
    with pytest.raises(UserError, match=r"code/\*\*/\*\.py"):
        text_of("code")


def test_a_pattern_works_below_a_folder_with_brackets_in_its_name():
    save({"old [2019]/a/day.md": PROSE, "old [2019]/a/day.txt": "other"})
    assert text_of(str(Path("old [2019]/**/*.md").absolute()))[0] == PROSE
    with pytest.raises(UserError, match="holds no text files"):
        text_of("old [2019]/*.rst")


def test_a_repeated_file_is_read_once():
    save({"notes/a.txt": PROSE, "notes/a (copy).txt": PROSE.replace("\n", "\r\n")})
    text, notes = text_of("notes")
    assert text == PROSE and "the same text as another" in notes


def test_a_validation_file_inside_the_folder_is_not_trained_on():
    save({"notes/a.txt": PROSE, "notes/held.txt": "Something else entirely.\n"})
    corpus = load_corpus(DataSettings(source="notes", kind="text", val_source="notes/held.txt"))
    assert "Something" not in corpus.splits["train"][0] + corpus.splits["test"][0]


@pytest.mark.parametrize("source", [".", "**/*"])
def test_runs_exports_and_reports_are_never_data(source):
    size = len(write_words().read_text())
    preset = write_preset(tiny(values={"data.kind": "text"}), ".tiny.toml")
    start = ("run", preset, "--set", f"data.source={source}", "--json")
    run = command(*start).json["run_dir"]
    assert command("export", run, "--to", "exported").status == 0
    assert command("report", run, "--to", "report.html", "--lr-seconds", 0).status == 0
    assert command("data", *start[1:]).json["items"] == size
    assert command("resume", run, "--set", "train.steps=25", "--json").json["step"] == 25


def test_a_run_goes_on_with_the_files_that_it_started_with():
    save({"notes/b.txt": PROSE})
    config = tiny(values={"data.kind": "text", "data.source": str(Path("notes").absolute())})
    whole, run = train(config), train(config, until=5)
    save({"notes/a.txt": "A new note.\n"})
    assert command("resume", run.path, "--json").json["val_loss"] == whole.status().metrics["val_loss"]
    assert command("sample", run.path, "--json").json["samples"][0]["copied"] is not None
    Path("notes/b.txt").unlink()
    assert "b.txt was read when this run started" in command("eval", run.path).refusal


def test_a_workbook_with_two_sheets_asks_which():
    book = openpyxl.Workbook()
    for sheet, names in ((book.active, "ab"), (book.create_sheet("more"), "cd")):
        for name in names:
            sheet.append([name])
    book.save("book.xlsx")
    with pytest.raises(UserError, match=r"'Sheet', 'more'.*data\.sheet"):
        read("book.xlsx")
    assert read("book.xlsx", sheet="more")[0] == ["c", "d"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt.gz", gzip.compress(b"ana\n" * 99, mtime=0)[:-9], "cannot be read"),
        ("a.txt.gz", b"ana\nrui\n", "cannot be read"),
        ("a.txt.gz", gzip.compress(b"ana\n" * 9999, mtime=0), "the limit is"),
        ("a.rtf", "{\\rtf1 ana\nrui}", "rich text"),
        ("a.json", '{"ana": 1, "rui": 2, "eva": 3, "ivo": 4, "zoe": 5}', "one JSON array"),
        ("a.xlsx", b"ana\nrui\n", "cannot be read as a workbook"),
        ("a.json", '["ana",\n"rui"', "not valid JSON"),
        ("a.json", '// names\n[\n"ana",\n"rui"]', "not valid JSON"),
        ("a.json", '[{"name": "ana"}, "rui"]', "one JSON array"),
        ("a.json", '{\n"a": ["ana"], "b": ["rui"]}', r"'a', 'b'.*data\.sheet"),
        ("a.txt", "__label__a __label__b text\n", "exactly one __label__"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(monkeypatch, name, content, message):
    monkeypatch.setitem(reading.MAX_BYTES, "lines", 1000)
    save({name: content})
    with pytest.raises(UserError, match=message):
        read(name)
