"""Books, folders of splits, JSON in its several shapes, Parquet files and zips."""

import csv
import datetime
import json
import zipfile
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from engine.config import DataSettings
from engine.data.corpus import load_corpus, read_source
from engine.data.labelled import load_labelled
from engine.data.pairs import load_pairs
from engine.data.sources import Sources
from engine.errors import UserError
from tests.helpers import assert_same_run, command, resume, tiny, train

WORDS = [a + b + c for a in "bdk" for b in "aeio" for c in "lmn"]
CODE = "    if x:\n\treturn 1\n\n        # done"


def save(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def save_zip(name, files):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in files.items():
            archive.writestr(member, content)


def json_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def read(source, **settings):
    return read_source(Sources(DataSettings(source=source, **settings)))


def book(text):
    start, end = (f"*** {word} OF THE PROJECT GUTENBERG EBOOK TIDES ***" for word in ("START", "END"))
    return f"A notice.\n\n{start}\n\n{text}\n\n{end}\n\nThe licence.\n"


def test_a_gutenberg_book_loses_its_notice_and_its_licence():
    save({"one.txt": book("  High water.\n\nLow water."), "two.txt": book("One.") + book("Two.")})
    corpus = load_corpus(DataSettings(source="one.txt", kind="text"))
    assert (
        "".join(text for part in corpus.splits.values() for text in part) == "  High water.\n\nLow water.\n"
    )
    assert "START and END" in corpus.notes[0]
    assert read("two.txt") == ["One.", "Two."]
    assert "licence" in "".join(read("one.txt", kind="text", verbatim=True))


def test_a_long_text_that_was_joined_to_a_book_is_kept():
    save({"joined.txt": book("One.") + "My own story.\n" * 5000})
    assert "".join(read("joined.txt", kind="text")).count("My own story.") == 5000


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ("train.txt", "valid.txt", "test.txt"),
        ("ptb.train.txt", "ptb.dev.txt", "ptb.test.txt"),
        ("data/train-00000-of-00001.txt", "data/validation-00000-of-00001.txt", "data/test-00000.txt"),
        ("Train/a.txt", "Val/b.txt", "Test/c.txt"),
    ],
)
def test_the_files_of_a_folder_are_its_splits(names, is_zipped):
    parts = {"train": WORDS[:20], "val": WORDS[20:30], "test": WORDS[30:]}
    files = {f"set/{name}": "\n".join(part) for name, part in zip(names, parts.values(), strict=True)}
    save(files | {"set/about.txt": "me"})
    save_zip("set.zip", files | {"set/about.txt": "me"})
    corpus = load_corpus(DataSettings(source="set.zip" if is_zipped else "set"))
    assert {split: sorted(part) for split, part in corpus.splits.items()} == parts
    assert "Left out about.txt" in corpus.notes[0]


def test_a_split_without_a_file_is_cut_from_train_and_a_setting_outranks_a_file():
    save({"set/train.txt": "\n".join(WORDS[:30]), "set/test.txt": "\n".join(WORDS[30:]), "own.txt": "zed"})
    splits = load_corpus(DataSettings(source="set")).splits
    assert (sorted(splits["train"] + splits["val"]), splits["test"]) == (WORDS[:30], WORDS[30:])
    splits = load_corpus(DataSettings(source="set", test_source="own.txt")).splits
    assert (sorted(splits["train"] + splits["val"]), splits["test"]) == (WORDS[:30], ["zed"])


@pytest.mark.parametrize(
    "names", [("night-train.txt", "acid-test.txt"), ("A train.txt", "A test.txt"), ("train.py", "test.py")]
)
def test_names_that_only_contain_such_words_are_no_splits(names):
    save({f"set/{name}": name for name in names})
    assert sorted(read("set")) == sorted(names)


def test_split_folders_may_hold_a_folder_for_each_class():
    save({f"set/{'test' if word[2] == 'n' else 'train'}/{word[0]}/{word}.txt": word for word in WORDS})
    rows = load_labelled(DataSettings(source="set", kind="labelled")).splits["test"]
    assert [(*row.texts, row.label) for row in rows] == [(w, w[0]) for w in WORDS if w[2] == "n"]

    save({"own/b/1.txt": "bib", "own/d/1.txt": "did"})
    settings = DataSettings(source="set", kind="labelled", test_source="own")
    first = load_labelled(settings)
    assert load_labelled(settings, manifest=first.manifest).digest == first.digest


def test_a_run_on_a_folder_of_splits_resumes_with_the_same_ones():
    save({"set/train.txt": "\n".join(WORDS[:30]), "set/valid.txt": "\n".join(WORDS[30:])})
    config = tiny(values={"data.source": str(Path("set").resolve())})
    whole, run = train(config), train(config, until=5)
    save({"set/test.txt": "zed"})
    assert_same_run(resume(run), whole)
    assert len(command("score", run.path, "--file", "set", "--json").json["rows"]) == len(WORDS) + 1


POEMS = [f'"{word}"\n  goes on' for word in WORDS]


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("a.json", json_lines(POEMS), {}),
        ("a.jsonl", json_lines(POEMS), {}),
        ("a.json", json_lines(poem.split("\n") for poem in POEMS), {}),
        ("a.json", json.dumps([poem.split("\n") for poem in POEMS], indent=1), {}),
        ("a.json", json.dumps([{"lines": poem.split("\n")} for poem in POEMS]), {"text_columns": ["lines"]}),
        ("a.json", json.dumps({"poets": ["Ash"], "poems": POEMS}), {"sheet": "poems"}),
    ],
    ids=["strings", "strings in jsonl", "lists", "array of lists", "field", "one of two arrays"],
)
def test_json_strings_are_decoded_and_a_list_of_them_is_one_item(name, text, settings):
    save({name: text})
    assert read(name, **settings) == POEMS


def test_indentation_is_kept_in_every_kind_of_data():
    cells = [f"{CODE} {word}" for word in WORDS]
    save(
        {
            "a.csv": "text,label\n" + "".join(f'"\n{cell}\n",{cell[-1]}\n' for cell in cells),
            "a.jsonl": json_lines({"text": cell, "label": cell[-1]} for cell in cells),
            "a.txt": "  one\n    two\n\n\tthree\n\tfour\n",
        }
    )
    for source in ("a.csv", "a.jsonl"):
        assert read(source, text_columns=["text"]) == cells
        assert read(source, text_columns=["text"], kind="text") == [f"{cell}\n" for cell in cells]
        table = DataSettings(source=source, kind="labelled", text_columns=["text"], label_column="label")
        assert {row.texts[0] for part in load_labelled(table).splits.values() for row in part} == set(cells)
        pairs = DataSettings(source=source, kind="pairs", prompt_column="label", answer_column="text")
        assert set(load_pairs(pairs).written()) == set(cells)
    assert read("a.txt", items="paragraphs") == ["  one\n    two", "\tthree\n\tfour"]


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize(("name", "sign"), [("a.csv", ","), ("a.csv", ";"), ("a.csv", "\t"), ("a.tsv", "\t")])
def test_cells_of_several_lines_do_not_hide_the_delimiter(name, sign, width):
    cells = [f"{CODE}\n- {word}, {word}\n|--|--|" for word in WORDS]
    with Path(name).open("w", newline="") as file:
        csv.writer(file, delimiter=sign).writerows([cell, "x"][:width] for cell in ["text", *cells])
    assert read(name, text_columns=["text"]) == cells


def test_a_parquet_file_is_a_table_whatever_its_other_columns_hold():
    columns = {"text": ["bal", None, "dem"], "day": [datetime.date(2020, 1, 2)] * 3, "png": [b"\x89\xff"] * 3}
    parquet.write_table(pyarrow.table(columns), "a.parquet")
    save_zip("a.zip", {"a.parquet": Path("a.parquet").read_bytes()})
    for source in ("a.parquet", "a.zip"):
        assert read(source, text_columns=["text", "day"]) == ["bal 2020-01-02", "dem 2020-01-02"]


def test_a_zip_is_read_like_the_folder_that_was_zipped():
    files = {f"kinds/{letter}.txt": "\n".join(w for w in WORDS if w[0] == letter) for letter in "bdk"}
    save(files)
    save_zip("kinds.zip", files | {"__MACOSX/kinds/._b.txt": b"\0\5", "kinds/logo.png": b"\0PNG"})
    assert read("kinds.zip") == WORDS
    assert read("kinds.zip/**/d*.txt") == read("kinds.zip/d.txt") == read("kinds/d.txt")
    assert set(load_pairs(DataSettings(source="kinds.zip", kind="pairs")).categories) == set("bdk")


def test_damaged_and_empty_files_are_refused_by_their_cause():
    save({"text.zip": "bal", "text.parquet": "bal", "mixed.jsonl": '"bal"\n{"a": 1}\n'})
    save_zip("empty.zip", {})
    save_zip("torn.zip", {"a.txt": "\n".join(WORDS)})
    data = Path("torn.zip").read_bytes()
    Path("torn.zip").write_bytes(data[:40] + b"\xff" * 8 + data[48:])
    parquet.write_table(pyarrow.table({"text": pyarrow.array([], pyarrow.string())}), "empty.parquet")
    causes = {
        "text.zip": "as a zip archive",
        "empty.zip": "holds no text files",
        "torn.zip": "cannot be unpacked",
        "text.parquet": "as a Parquet file",
        "empty.parquet": "is empty",
        "mixed.jsonl": "line 2 is not a JSON string",
    }
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            read(name)
        assert cause in command("fit", name).refusal
