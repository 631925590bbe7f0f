"""A word list or a text reads the same however it was saved, or gets a message that names the cause."""

import os
import subprocess
import sys
import unicodedata

import pytest

from engine.config import DataSettings
from engine.data.corpus import load_corpus
from engine.data.dataset import tokenize
from engine.data.files import reading
from engine.data.tokens.making import fit_tokenizer
from engine.errors import UserError

NAMES = ["Åsa", "李明", "st. john", "José", "emma", "mary ann", "zoë"]
CLEAN = "\n".join(NAMES) + "\n"
SAME_TEXT = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16-le": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
    "bom in the middle": CLEAN.replace("emma", "\ufeffemma").encode(),
}
SAME_ITEMS = SAME_TEXT | {
    "blank lines": ("\n" + CLEAN.replace("\n", "\n \n")).encode(),
    "stray spaces": "".join(f" \t{name}\xa0\t\n" for name in NAMES).encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "no last line end": CLEAN.strip().encode(),
    "line separators": CLEAN.replace("\n", "\u2028").encode(),
    "empty spreadsheet columns": CLEAN.replace("\n", ";;\n").encode(),
}


@pytest.fixture
def load(tmp_path):
    def load(content, name="data.txt", **settings):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_corpus(DataSettings(source=str(path), **settings))

    return load


def everything(corpus):
    return [item for part in corpus.splits.values() for item in part]


@pytest.mark.parametrize("form", SAME_ITEMS)
def test_a_list_gives_the_items_of_the_clean_file(load, form):
    corpus, clean = load(SAME_ITEMS[form]), load(CLEAN)
    assert sorted(everything(corpus)) == sorted(NAMES)
    assert (corpus.splits, corpus.digest) == (clean.splits, clean.digest)


@pytest.mark.parametrize("form", SAME_TEXT)
@pytest.mark.parametrize("piece", [1, 4, reading.CHUNK])
def test_running_text_is_that_of_the_clean_file(load, monkeypatch, form, piece):
    clean = load(CLEAN, kind="text")
    monkeypatch.setattr(reading, "CHUNK", piece)
    corpus = load(SAME_TEXT[form], kind="text")
    assert "".join(everything(corpus)) == CLEAN
    assert corpus == clean


def test_the_locale_changes_nothing_and_slow_libraries_stay_unloaded(load, tmp_path):
    program = (
        "import sys; from engine.config import DataSettings; from engine.data import corpus, summary;"
        "print(corpus.load_corpus(DataSettings(source=sys.argv[1])).digest,"
        "*{'torch', 'pooch', 'rich'} & set(sys.modules))"
    )
    expected = load(CLEAN).digest
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "data.txt"], env=ascii_only)
    assert output.decode().strip() == expected


def test_changed_data_has_another_digest(load):
    assert load(CLEAN).digest != load(CLEAN.replace("emma", "emmy")).digest


@pytest.mark.parametrize(
    ("item", "saved_as", "setting"),
    [
        ("Évora", "latin-1", "latin-1"),
        ("Évora", "latin-1", "latin1"),
        ("Évora", "latin-1", "ISO-8859-1"),
        ("d’Évora", "cp1252", "cp1252"),
        ("d’Évora", "cp1252", "latin-1"),
        ("Évora", "cp850", "cp850"),
        ("李明", "gbk", "gbk"),
    ],
)
def test_other_encodings_are_refused_by_line_until_set(load, item, saved_as, setting):
    content = f"ana\r\nrui\r\n{item}\r\neva\r\n".encode(saved_as)
    with pytest.raises(UserError, match=r"data\.txt, line 3: .*data\.encoding"):
        load(content)
    assert item in everything(load(content, encoding=setting))


@pytest.mark.parametrize("encoding", ["latin-99", "base64", "", "a\0"])
def test_an_unknown_encoding_is_refused(load, encoding):
    with pytest.raises(UserError, match=r"data\.encoding = .* is not a known encoding"):
        load(CLEAN, encoding=encoding)


def test_utf16_without_a_mark_needs_the_setting(load):
    content = "ana\nrui\n".encode("utf-16-le")
    with pytest.raises(UserError, match="utf-16le"):
        load(content)
    assert load(content, encoding="utf-16le").items == 2


def test_a_binary_file_is_not_blamed_on_its_encoding(load):
    with pytest.raises(UserError, match=r"photo\.png is not a text file"):
        load(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "photo.png")


def test_a_dot_in_a_name_is_a_character_and_no_boundary(load):
    corpus = load(CLEAN)
    tokenizer = fit_tokenizer(DataSettings(), corpus.splits)
    ids = tokenizer.encode("st. john").tolist()
    assert tokenizer.boundary not in ids
    assert tokenizer.decode(ids) == "st. john"


def test_markup_and_escape_bytes_are_data(load):
    items = ["[/", "[b]old", "\x1b[31mred"]
    assert everything(load("\n".join(items), split="ordered")) == items


def test_five_lines_can_be_trained_on_and_scored(load):
    corpus = load("ana\nrui\neva\nivo\nzoe\n")
    dataset = tokenize(corpus, fit_tokenizer(DataSettings(), corpus.splits))
    assert (dataset.targets("train"), dataset.targets("val")) == (16, 4)
    with pytest.raises(UserError, match="test split has nothing to score"):
        dataset.require("test")


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ("", "lines", "is empty: it has 0 items"),
        (" \n\r\n", "text", "is empty: it has 0 lines"),
        ("ana\n", "lines", "1 distinct item, which is too few"),
        ("ana\n" * 50, "lines", "1 distinct item, which is too few"),
        ("abc", "text", "3 characters, which is too few"),
    ],
)
def test_too_little_is_refused_with_the_sizes(load, content, kind, message):
    with pytest.raises(UserError, match=message):
        load(content, kind=kind)


def test_skipped_lines_are_counted(load):
    assert load("ana\n\n \nrui\n").notes == ("Skipped 2 blank lines in data.txt.",)


def test_a_missing_file_suggests_its_neighbour(load, tmp_path):
    load(CLEAN, "towns.txt")
    with pytest.raises(UserError, match=r"town\.txt does not exist\. Did you mean towns\.txt"):
        load_corpus(DataSettings(source=str(tmp_path / "town.txt")))


def test_a_file_over_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setitem(reading.MAX_BYTES, "lines", 10)
    with pytest.raises(UserError, match=r"the limit is .* GB"):
        load(CLEAN)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_instead_of_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="is a pipe or a device"):
        load_corpus(DataSettings(source=str(tmp_path / "pipe")))


def test_a_folder_is_its_visible_texts_in_order(tmp_path):
    files = {
        "b/2.md": b"third\n",
        "a.txt": b"first\r\nsecond",
        "cover.jpg": b"\xff\xd8\0",
        ".git/HEAD": b"ref",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    text = load_corpus(DataSettings(source=str(tmp_path), kind="text"))
    assert "".join(everything(text)) == "first\nsecond\nthird\n"
    assert "Read 2 files (1 .md, 1 .txt)" in text.notes[0] and "left out 1 file (1 .jpg)" in text.notes[0]
    lines = load_corpus(DataSettings(source=str(tmp_path), split="ordered"))
    assert everything(lines) == ["first", "second", "third"]


def test_a_folder_without_texts_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no text files"):
        load_corpus(DataSettings(source=str(tmp_path)))
