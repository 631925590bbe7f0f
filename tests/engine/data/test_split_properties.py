"""What holds for any split of any items."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.config import DataSettings
from engine.data.corpus import load_corpus
from engine.data.splits import count_duplicates, split_items, split_text
from engine.errors import UserError

seeded = settings(derandomize=True, max_examples=50, deadline=None, database=None)
word_lists = st.lists(st.text("abé李", min_size=1, max_size=3), min_size=2, max_size=60).filter(
    lambda items: len(set(items)) > 1
)
fractions = st.sampled_from([[0.8, 0.1, 0.1], [0.9, 0.1, 0.0], [0.01, 0.01, 0.98], [0.3, 0.3, 0.4]])
WORDS = [f"w{number:04}" for number in range(1000)]


def split(items, **values):
    return split_items(items, {}, DataSettings(**values), str, [])


@seeded
@given(word_lists, fractions, st.sampled_from(["grouped", "shuffled", "ordered"]))
def test_every_item_lands_once_and_train_and_validation_get_some(items, shares, method):
    before = items.copy()
    parts = split(items, fractions=shares, split=method)
    assert Counter(parts["train"] + parts["val"] + parts["test"]) == Counter(before)
    assert parts["train"] and parts["val"]
    assert shares[2] or not parts["test"]
    assert items == before


@seeded
@given(word_lists, fractions, st.randoms())
def test_grouped_keeps_equals_together_whatever_their_order_and_number(items, shares, generator):
    sides = {name: set(part) for name, part in split(items, fractions=shares).items()}
    assert sum(map(len, sides.values())) == len(set(items))
    reordered = generator.sample(items, len(items)) + items[:3]
    assert {name: set(part) for name, part in split(reordered, fractions=shares).items()} == sides


@seeded
@given(word_lists)
def test_repeats_are_counted(items):
    assert count_duplicates([items[:1], items[1:]], str) == len(items) - len(set(items))


@seeded
@given(st.lists(st.text("ab\n😀", min_size=1), min_size=4), fractions)
def test_running_text_is_cut_in_order(pieces, shares):
    parts = split_text(pieces, {}, DataSettings(kind="text", fractions=shares), [])
    assert "".join(parts["train"] + parts["val"] + parts["test"]) == "".join(pieces)
    assert len(parts["train"][0]) >= 2 and len(parts["val"][0]) >= 2


def test_running_text_has_nanogpts_cut():
    parts = split_text(["x" * 12_345], {}, DataSettings(kind="text", fractions=[0.9, 0.1, 0.0]), [])
    assert parts == {"train": ["x" * 11_110], "val": ["x" * 1_235], "test": []}


def test_shuffled_is_the_courses_split():
    words = WORDS[:997]
    parts = split(words, split="shuffled")
    random.Random(42).shuffle(words)
    assert parts == {"train": words[:797], "val": words[797:897], "test": words[897:]}


def test_a_limit_takes_a_fair_sample_of_train_only():
    whole, limited = split(WORDS), split(WORDS, limit=100)
    assert [len(part) for part in whole.values()] == [800, 100, 100]
    assert limited == whole | {"train": whole["train"][:100]}
    assert len({word[:3] for word in limited["train"]}) == 10


def test_a_limit_on_running_text_counts_characters_and_is_noted():
    notes = []
    parts = split_text(["abcde"] * 20, {}, DataSettings(kind="text", limit=7), notes)
    assert parts == {"train": ["abcdeab"], "val": ["abcdeabcde"], "test": ["abcdeabcde"]}
    assert notes == ["data.limit keeps 7 of the 80 training characters."]


@pytest.mark.parametrize("shares", [[1.0, 0.0, 0.0], [0.0, 0.5, 0.5]])
def test_train_and_validation_need_a_share(shares):
    with pytest.raises(UserError, match=r"data\.fractions .* leaves nothing"):
        split(WORDS, fractions=shares)


def test_separate_files_stay_whole_and_out_of_train(tmp_path):
    files = {"source": WORDS[:102], "val_source": WORDS[100:110], "test_source": WORDS[110:115]}
    for key, words in files.items():
        (tmp_path / key).write_text("\n".join(words))
    paths = {key: str(tmp_path / key) for key in files}

    corpus = load_corpus(DataSettings(**paths))
    assert sorted(corpus.splits["train"]) == WORDS[:100]
    assert (corpus.splits["val"], corpus.splits["test"]) == (WORDS[100:110], WORDS[110:115])
    assert (corpus.items, corpus.duplicates) == (117, 2)
    assert corpus.notes == ("Dropped 2 training items also found in validation or test.",)

    assert load_corpus(DataSettings(**paths, split="ordered")).splits["train"] == WORDS[:102]
    assert load_corpus(DataSettings(**paths, kind="text")).splits["val"] == ["\n".join(WORDS[100:110])]
    without_test_file = load_corpus(DataSettings(**paths | {"test_source": None}))
    assert [len(part) for part in without_test_file.splits.values()] == [90, 10, 10]
    with pytest.raises(UserError, match="is the same data"):
        load_corpus(DataSettings(source=paths["source"], val_source=paths["source"]))
