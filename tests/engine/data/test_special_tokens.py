"""Marks such as <unk> are single tokens, and a vocabulary has to cover the words."""

from pathlib import Path

import pytest
import tokenizers

from engine.data.tokens.bpe import END_OF_TEXT, BpeTokenizer
from engine.data.tokens.words import WordTokenizer
from engine.pretrained.reading import with_gpt1_preparation
from tests.helpers import command, write_words


def labels(tokenizer, text):
    return [tokenizer.label(token) for token in tokenizer.encode(text).tolist()]


def test_a_mark_is_one_word():
    text = "the <unk> sat </s> a<b <rare>"
    assert labels(WordTokenizer.fit([text], False, 1), text) == [
        "the",
        "<unk>",
        "sat",
        "</s>",
        "a",
        "<",
        "b",
        "<rare>",
    ]


def test_the_end_of_a_text_is_the_end_token():
    text = f"the kettle{END_OF_TEXT}" * 9
    tokenizer = BpeTokenizer.fit([text], False, 300)
    assert tokenizer.encode(text).tolist().count(tokenizer.start) == 9
    assert tokenizer.decode(tokenizer.encode(text).tolist()) == text
    assert "endoftext" not in "".join(map(tokenizer.label, range(1, len(tokenizer))))


def test_a_piece_of_a_character_is_shown_as_its_bytes():
    assert labels(BpeTokenizer.fit(["plain"], False, 260), " ’") == [" ", "\\xe2", "\\x80", "\\x99"]


def like_gpt1():
    """Its tokenizer's parts, with whole words for a vocabulary."""
    words = [
        "<unk>",
        *(
            f"{word}</w>"
            for word in ['"', "i", "do", "n't", "know", "-", "really", "it", "'s", "...", "mr.", "o'clock"]
        ),
        "\n</w>",
    ]
    letters = [word[:n] for word in words[1:] for n in range(1, len(word) - 4)]
    singles = [c + end for word in words[1:] for c in word[:-4] for end in ("", "</w>")]
    vocabulary = {piece: n for n, piece in enumerate(dict.fromkeys([*words, *letters, *singles]))}
    merges = [(piece[:-1], piece[-1]) for piece in letters if len(piece) > 1]
    merges = [(word[:-5], word[-5:]) for word in words[1:] if len(word) > 5] + merges
    model = tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", end_of_word_suffix="</w>")
    pieces = tokenizers.Tokenizer(model)
    pieces.normalizer = tokenizers.normalizers.BertNormalizer()
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    pieces.decoder = tokenizers.decoders.BPEDecoder()
    return pieces.to_str()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("“I don’t know—really”", '" i do n\'t know - really "'),
        ('"I don\'t know-really"', '" i do n\'t know - really "'),
        ("It’s… Mr. O'Clock", "it 's ... mr. o'clock"),
        ("do n't it 's", "do n't it 's"),
    ],
)
def test_text_is_prepared_as_gpt1_saw_it(text, words):
    assert labels(BpeTokenizer(with_gpt1_preparation(like_gpt1()), True), text) == words.split()


def test_other_tokenizers_are_left_as_they_are():
    definition = BpeTokenizer.fit(["don't"], False, 260).definition
    assert with_gpt1_preparation(definition) == definition


@pytest.mark.parametrize("name", ["data", "run"])
@pytest.mark.parametrize("more", [[], ["--set", "data.min_count=1"]])
def test_words_that_are_nearly_all_rare_are_refused(name, more):
    source = f"data.source={write_words()}"
    message = command(name, "mlp", "--set", source, "--set", "data.tokenizer=word", *more).refusal
    assert "% of the words would be <rare>" in message and '"char"' in message


def test_punctuation_does_not_hide_rare_words():
    Path("poems.txt").write_text(
        "".join(f"{chr(0x4E00 + n) * 5}，{chr(0x5E00 + n) * 5}。\n" for n in range(99)), "utf-8"
    )
    assert "100% of the words" in command("run", "bengio-words", "--set", "data.source=poems.txt").refusal
