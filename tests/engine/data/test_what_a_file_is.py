"""Labels beside conversations, tar archives, and the kinds of the built-in sources."""

import io
import tarfile
from pathlib import Path

import pytest

from engine.config import DataSettings
from engine.config.data import BUILT_IN_SOURCES
from engine.data.corpus import load_corpus
from engine.data.loading import load_unlabelled
from engine.data.pairs import read_pairs
from engine.data.recognise import interpretations
from engine.data.sources import DOWNLOADS, Sources
from engine.errors import UserError
from tests.engine.data.test_conversations import HELLO, HI, read


def labelled_conversations(labels):
    return [
        {"messages": [HI, HELLO | {"content": f"answer {number}"}], "label": label}
        for number, label in enumerate(labels)
    ]


@pytest.mark.parametrize("labels", [(1, 0, 1), (1.0, 0.0, None), ("1", "0", ""), (True, 0, 1)])
def test_among_zeros_and_ones_a_label_of_zero_marks_a_bad_answer(labels):
    dialogues, notes = read(*labelled_conversations(labels))
    assert [each.answer for each in dialogues] == ["answer 0", "answer 2"]
    assert "marked as bad" in notes and "not used" not in notes


def test_among_other_values_a_label_of_zero_is_a_class():
    dialogues, notes = read(*labelled_conversations([0, 1] * 200 + [2]))
    assert len(dialogues) == 401
    assert "are not used: label" in notes and "marked as bad" not in notes


def test_a_label_of_zero_marks_a_bad_answer_in_a_table_too():
    Path("rows.csv").write_text("prompt,completion,label\nHi,Hello,1\nHi,Go away,0\n", encoding="utf-8")
    dialogues = read_pairs(Sources(DataSettings(source="rows.csv", kind="pairs")))
    assert [each.answer for each in dialogues] == ["Hello"]


@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize(("name", "mode"), [("a.tar.gz", "w:gz"), ("a.tar.xz", "w:xz"), ("a.tar", "w")])
def test_a_tar_archive_is_told_what_it_is(name, mode, tar_format):
    member = tarfile.TarInfo("names.txt")
    member.size = 8
    with tarfile.open(name, mode, format=tar_format) as archive:
        archive.addfile(member, io.BytesIO(b"ann\nbob\n"))
    with pytest.raises(UserError, match="is a tar archive"):
        load_corpus(DataSettings(source=name))
    with pytest.raises(UserError, match="is a tar archive"):
        interpretations({"data.source": name})


def test_mustard_at_the_place_of_the_tar_signature_is_text():
    Path("a.txt").write_text("x" * 256 + "mustard  and cress", encoding="utf-8")
    assert load_corpus(DataSettings(source="a.txt", kind="text")).items == 274


@pytest.mark.parametrize("source", sorted(set(BUILT_IN_SOURCES) - set(DOWNLOADS)))
def test_a_built_in_source_can_be_read_as_what_it_is_recognised_to_be(source):
    (reading,) = interpretations({"data.source": source})
    values = {key.removeprefix("data."): value for key, value in reading.values.items()}
    assert load_unlabelled(DataSettings(source=source, **values)).splits["train"]
