"""Conversations as the hosted tuning services take them, and pairs under other headers."""

from pathlib import Path

import pytest

from engine.config import DataSettings
from engine.data.corpus import load_corpus
from engine.data.dialogue import Dialogue, Turn
from engine.data.pairs import load_pairs
from engine.data.recognise import interpretations
from tests.engine.data.test_conversations import GREETING, HELLO, HI, read, saved

ROWS = "".join(f"What is in box {number}?,It has {number} nuts.\n" for number in range(30))


@pytest.mark.parametrize(
    "record",
    [
        {"system": [{"text": "Be brief."}], "messages": [HI, HELLO]},
        {"systemInstruction": {"role": "system", "parts": [{"text": "Be brief."}]}, "contents": [HI, HELLO]},
        {"messages": [{"role": "System", "content": "Be brief."}, HI, HELLO | {"role": "Chatbot"}]},
    ],
)
def test_a_system_message_is_its_text(record):
    (dialogue,), notes = read(record)
    assert (dialogue.turns, notes) == ((Turn("system", "Be brief."), *GREETING), "")


def test_a_turn_without_loss_is_not_learned():
    (dialogue,), _ = read({"messages": [HI, HELLO | {"loss": False}, HI, HELLO | {"loss": True}]})
    assert [turn.is_target for turn in dialogue.turns] == [False, False, False, True]


def test_of_two_transcripts_the_chosen_one_is_learned():
    opening = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Hi\n\nAssistant: "
    record = {"chosen": opening + "Hello", "rejected": opening + "Go away"}
    (dialogue,), _ = read(record)
    assert dialogue.turns == GREETING * 2
    (reading,) = interpretations({"data.source": saved([record]).source})
    assert reading.values == {"data.kind": "pairs"}


def test_a_joined_file_may_change_its_layout_unless_the_columns_are_named():
    records = {"instruction": "Hi", "output": "Hello"}, {"prompt": "Hi", "completion": "Hello"}
    assert [each.turns for each in read(*records)[0]] == [GREETING] * 2
    assert len(read(*records, prompt_column="instruction", answer_column="output")[0]) == 1


@pytest.mark.parametrize("header", ["Questions,Answers", "Context,Response", "problem,solution"])
def test_a_usual_header_is_no_pair(header):
    Path("faq.csv").write_text(f"{header}\n{ROWS}")
    corpus = load_pairs(DataSettings(kind="pairs", source="faq.csv"))
    assert (corpus.items, corpus.notes) == (30, ())


@pytest.mark.parametrize("header", ["Query,Response", "User,Assistant", "Questions,Answers"])
def test_an_older_run_keeps_the_header_that_it_took_for_a_pair(header):
    Path("faq.csv").write_text(f"{header}\n{ROWS}")
    assert load_pairs(DataSettings(kind="pairs", source="faq.csv", read_as_format=3)).items == 31


@pytest.mark.parametrize(("ending", "copies"), [("txt", 1), ("csv", 5)])
def test_splits_are_found_beside_the_file_that_they_were_cut_from(ending, copies):
    words = [first + second for first in "bcdfg" for second in "aeiou"]
    Path("set").mkdir()
    for name, part in {"train": words[:20], "valid": words[20:], "all": words * copies}.items():
        Path(f"set/{name}.{ending}").write_text("\n".join(part) + "\n")
    assert sorted(load_corpus(DataSettings(source="set")).splits["val"]) == words[20:]


def test_a_pair_answers_as_any_dialogue_of_its_turns_would():
    pair, dialogue = Dialogue.pair("Hi", "Hello"), Dialogue(GREETING)
    for name in ("prompt", "asked", "uses_tools", "is_plain_pair"):
        assert getattr(pair, name) == getattr(dialogue, name)
    assert (pair.as_item(), pair.exchanges()) == (dialogue.as_item(), dialogue.exchanges())
