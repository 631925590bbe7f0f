import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.config import DataSettings
from engine.data.tokens.bpe import BpeTokenizer
from engine.data.tokens.characters import CharTokenizer
from engine.data.tokens.making import fit_tokenizer, restore_tokenizer
from engine.data.tokens.marked import MarkedTokenizer
from engine.data.tokens.words import RARE, WordTokenizer, token_pattern

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
PROSE = "the cat sat on the mat, and the cat's hat sat too.\n" * 5
BPE = BpeTokenizer.fit([PROSE], bounded=True, vocab_size=300)
lines = st.text(st.characters(codec="utf-8", exclude_characters="\n"))


@quick
@given(st.text())
def test_bpe_returns_any_text_and_finds_a_boundary_only_where_one_is_spelled(text):
    ids = BPE.encode(text + "<|endoftext|>").tolist()
    assert BPE.decode(ids) == text
    assert ids.index(BPE.boundary) == len(ids) - 1


@quick
@given(lines, lines, st.booleans(), st.booleans())
def test_adapting_characters_keeps_the_old_ids(old, new, was_bounded, bounded):
    before = CharTokenizer.fit([old], was_bounded)
    after = restore_tokenizer(before.adapted([new], bounded).state())
    assert after.encode(old).tolist() == before.encode(old).tolist()
    assert after.decode(after.encode(new).tolist()) == new
    assert (after.boundary is not None) == bounded
    if bounded:
        assert after.encode_items([new]).tolist() == [after.boundary, *after.encode(new), after.boundary]


@quick
@given(st.text())
def test_words_lose_nothing_but_spacing(text):
    tokenizer = WordTokenizer.fit([text], bounded=False, min_count=1)
    assert "".join(tokenizer.decode(tokenizer.encode(text).tolist()).split()) == "".join(text.split())


def test_what_counts_as_a_word():
    words = ["``", "It's", "well-known", "...", "नमस्ते", ",", "x_1", "\n", "''"]
    assert [match[0] for match in token_pattern(True).finditer("``It's well-known... नमस्ते, x_1\n''")] == words


def test_words_and_pieces_are_learned_from_train_alone():
    splits = {"train": [PROSE + "once"], "val": ["zebra " * 50]}
    words = fit_tokenizer(DataSettings(tokenizer="word", kind="text"), splits)
    assert words.encode("once zebra").tolist() == [RARE, RARE]
    assert words.decode(words.encode("the mat, once.\nthe cat").tolist()) == "the mat, <rare>.\nthe cat"
    bpe = fit_tokenizer(DataSettings(tokenizer="bpe", kind="text"), splits)
    assert (len(bpe.encode(" cat")), len(bpe.encode("zebra"))) == (1, 5)


def test_long_text_is_encoded_in_chunks_to_the_same_pieces(monkeypatch):
    whole = BPE.encode(PROSE).tolist()
    monkeypatch.setattr("engine.data.tokens.bpe.CHUNK", 16)
    assert BPE.encode(PROSE).tolist() == whole


@pytest.mark.parametrize("kind", ["char", "word", "bpe"])
def test_a_tokenizer_comes_back_from_its_state(kind):
    fitted = MarkedTokenizer(fit_tokenizer(DataSettings(tokenizer=kind), {"train": PROSE.splitlines()}))
    restored = restore_tokenizer(json.loads(json.dumps(fitted.state())))
    ids = [fitted.start, *fitted.encode("the cat"), fitted.delimiter, *fitted.encode("sat"), fitted.extract]
    assert restored.decode(ids) == "the cat | sat"
    assert list(map(restored.label, range(len(restored)))) == list(map(fitted.label, range(len(fitted))))
