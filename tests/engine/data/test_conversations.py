"""Instruction and conversation files, in the layouts that people have them in."""

import csv
import json
from pathlib import Path

import pytest

from engine.config import DataSettings
from engine.data.dialogue import Turn
from engine.data.pairs import load_pairs, read_pairs
from engine.data.recognise import interpretations
from engine.data.sources import Sources
from engine.errors import UserError
from tests.engine.finetune.llama import conversation

HI, HELLO = conversation("Hi", "Hello")
GREETING = (Turn("user", "Hi"), Turn("assistant", "Hello"))
CODE = "def f(x):\n    if x:\n        return 1"
CALL = {"type": "function", "function": {"name": "look", "arguments": {"at": "sky"}}}


def saved(records, name="talk.jsonl", **settings):
    text = json.dumps(records) if name.endswith(".json") else "\n".join(map(json.dumps, records))
    Path(name).write_text(text)
    return DataSettings(kind="pairs", source=name, **settings)


def read(*records, **settings):
    sources = Sources(saved(records, **settings))
    return read_pairs(sources), " ".join(sources.notes)


@pytest.mark.parametrize("name", ["talk.jsonl", "talk.json"])
@pytest.mark.parametrize(
    "record",
    [
        {"messages": [HI, HELLO]},
        [HI, HELLO],
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]},
        {"conversations": ["Hi", "Hello"]},
        {"Dialogue": [{"Role": "USER", "Text": "Hi"}, {"Role": "Bot", "Text": "Hello"}]},
        {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}, {"role": "model", "parts": ["Hello"]}]},
        {
            "messages": [
                each | {"content": [{"type": "text", "text": each["content"]}]} for each in (HI, HELLO)
            ]
        },
        {"prompt": [HI], "completion": [HELLO]},
        {"prompt": [HI], "completion": "Hello"},
        {"conversations": [HI], "chosen": HELLO},
        {"chosen": [HI, HELLO]},
        {"prompt": "Hi", "chosen": [HI, HELLO]},
        {"instruction": "Hi", "input": "", "output": "Hello", "history": [], "system": None},
        {"query": "Hi", "response": "Hello"},
    ],
)
def test_every_layout_gives_the_same_turns_and_fit_knows_it(record, name):
    dialogues, notes = read(record, record, name=name)
    assert [each.turns for each in dialogues] == [GREETING] * 2 and not notes
    assert [each.values for each in interpretations({"data.source": name})] == [{"data.kind": "pairs"}]


def test_system_history_input_and_reasoning_are_all_used():
    record = {"system": "Be kind.", "history": [["Hi", "Hello"]], "instruction": "Fix:", "input": CODE}
    [dialogue], notes = read(record | {"reasoning": "Hm.", "output": CODE})
    last = (Turn("user", f"Fix:\n\n{CODE}"), Turn("assistant", CODE, "Hm."))
    assert dialogue.turns == (Turn("system", "Be kind."), *GREETING, *last) and not notes


def test_so_they_are_in_a_csv_file():
    with Path("talk.csv").open("w", newline="") as file:
        header = ["Instruction", "Context", "Response", "history", "label"]
        rows = [["Fix:", "this", CODE, '[["Hi", "Hello"]]', label] for label in ("TRUE", "FALSE")]
        csv.writer(file).writerows([header, *rows])
    [dialogue] = read_pairs(Sources(DataSettings(kind="pairs", source="talk.csv")))
    assert dialogue.turns == (*GREETING, Turn("user", "Fix:\n\nthis"), Turn("assistant", CODE))


def test_naming_the_columns_keeps_the_input_and_what_is_left_over_is_named():
    record = {"instruction": "Spell", "input": "ab", "good": "a b", "bad": "No.", "weight": 0.5}
    [dialogue], notes = read(record, prompt_column="instruction", answer_column="good")
    assert (dialogue.prompt, dialogue.answer) == ("Spell\n\nab", "a b")
    assert notes == "These fields of talk.jsonl are not used: bad, weight."


def test_a_table_of_other_things_has_no_system_message_and_no_turns():
    record = {"planet": "Mars", "moon": "Phobos", "system": "Sol", "crew": [{"role": "pilot"}]}
    [dialogue], notes = read(record, prompt_column="planet", answer_column="moon")
    assert dialogue.as_item() == "Mars\0Phobos" and "not used: system." in notes


@pytest.mark.parametrize("mark", [{"weight": 0}, {"loss_weight": 0.0}, {"masked": True}, {"train": False}])
def test_an_answer_that_is_marked_as_bad_is_no_target(mark):
    [dialogue], notes = read({"messages": [HI, HELLO | mark, HI, HELLO, HI, HELLO | mark]})
    assert [turn.is_target for turn in dialogue.turns] == [False, False, False, True]
    assert "not learned" in notes


def test_a_row_that_is_labelled_false_is_left_out():
    rows = [{"prompt": "Hi", "completion": str(label), "label": label} for label in (True, False, False)]
    assert [each.answer for each in read(*rows)[0]] == ["True"]


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "assistant", "function_call": {"name": "look", "arguments": '{"at": "sky"}'}},
        {"from": "function_call", "value": json.dumps(CALL["function"])},
        {"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(CALL["function"])}]},
    ],
)
def test_a_call_of_a_tool_takes_the_form_that_templates_expect(turn):
    messages = [HI, turn, {"from": "observation", "value": "blue"}, HELLO]
    [dialogue], _ = read({"messages": messages, "tools": '[{"name": "look"}]'})
    calling = Turn("assistant", "", tool_fields={"tool_calls": [CALL]})
    assert dialogue.turns[1:3] == (calling, Turn("tool", "blue"))
    assert dialogue.tools == [{"type": "function", "function": {"name": "look"}}]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ([HI, HELLO, HELLO], "has two assistant turns in a row"),
        ([HI | {"role": "narrator"}], "has a turn whose role is 'narrator'"),
        ([HI | {"content": [{"type": "image_url"}]}, HELLO], "has a part of the type 'image_url'"),
        ([HI, HELLO | {"tool_calls": [7]}], "has a tool, or a call of one, without a name"),
        ({"messages": "hello"}, "is not a conversation"),
        (7, "is not a conversation"),
    ],
)
def test_a_few_bad_rows_are_skipped_with_their_line_and_many_are_refused(record, cause):
    dialogues, notes = read([HI, HELLO], record, [HI, HELLO])
    assert len(dialogues) == 2 and f"talk.jsonl, line 2 {cause}" in notes
    with pytest.raises(UserError, match=f"line 2 {cause}.* 2 of 3 rows"):
        read([HI, HELLO], record, record)


def test_conversations_that_open_alike_are_split_by_all_that_is_asked():
    rows = [conversation("Hi", "Hello", f"q{n}", answer) for n in range(20) for answer in "ab"]
    train, val, _ = load_pairs(saved(rows)).dialogues.values()
    assert (len(train), len(val)) == (32, 4)
    assert not {each.asked for each in train} & {each.asked for each in val}


@pytest.mark.parametrize("questions", [2, 20])
def test_a_sentence_is_no_category(questions):
    rows = [{"prompt": f"Name town {q}.", "answer": f"{q} {n}"} for q in range(questions) for n in range(10)]
    corpus = load_pairs(saved(rows))
    train, val = ({each.prompt for each in corpus.dialogues[split]} for split in ("train", "val"))
    assert not corpus.categories and not set(corpus.splits["train"]) & set(corpus.splits["val"])
    if questions == 2:
        assert len(train) == 2 and "only 2 different prompts" in corpus.notes[0]
    else:
        assert not train & val


def test_what_a_user_said_in_a_chat_is_no_category():
    turns = [(("user", "my pin is 4821"), ("assistant", f"reply {n}")) for n in range(20)]
    rows = [{"messages": [{"role": role, "content": text} for role, text in each]} for each in turns]
    assert not load_pairs(saved(rows)).categories


@pytest.mark.parametrize(("prompt", "is_category"), [("请给我讲一个好笑的笑话", False), ("五言绝句", True)])
def test_a_sentence_without_spaces_is_no_category(prompt, is_category):
    rows = [{"prompt": prompt, "answer": f"answer {n}"} for n in range(20)]
    assert bool(load_pairs(saved(rows)).categories) == is_category


def test_an_abbreviation_still_is_one():
    rows = [{"prompt": title, "answer": f"{title} {n}"} for title in ("Dr.", "Mrs.") for n in range(10)]
    assert list(load_pairs(saved(rows)).categories) == ["Dr.", "Mrs."]
