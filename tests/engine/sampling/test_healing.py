"""A prompt that ends in a space or inside a word goes on as its text would, whatever its tokens are."""

import random
from collections import Counter
from pathlib import Path

import pytest
import torch

from engine.config.root import model_settings
from engine.data.tokens.bpe import BpeTokenizer
from engine.factory import build_model
from engine.job import finish
from engine.sampling.generate import GenerationBatch, Sampler, generate
from engine.sampling.settings import SamplingSettings
from tests.helpers import command, tiny, train

TEXT = " ".join(random.Random(0).choices(["Sherlock Holmes", "Doctor Watson", "at home"], k=400))


@pytest.mark.parametrize("prompt", ["Sherlock", "Sherlock ", "Sherlock H", "Sherlock Hol", "Sherlock Holme"])
def test_a_name_is_finished_wherever_the_prompt_ends(prompt):
    Path("book.txt").write_text(TEXT)
    data = {"data.source": str(Path("book.txt").resolve()), "data.kind": "text", "data.tokenizer": "bpe"}
    run = train(tiny("bigram", data | {"data.allow_overlap": True}))
    options = ("--prompt", f"at home {prompt}", "--temperature", 0, "--max-tokens", 2)
    assert command("sample", run.path, *options).out.startswith("at home Sherlock Holmes ")


def untrained():
    tokenizer = BpeTokenizer.fit([TEXT + " Holly Holly é é 李 李"], bounded=False, vocab_size=400)
    torch.manual_seed(0)
    model = build_model(model_settings(type="neural_bigram"), len(tokenizer))
    for weight in model.parameters():
        weight.detach().normal_()
    return Sampler(model, tokenizer, 0)


def test_every_sample_starts_with_the_prompt_and_nothing_of_it_is_lost():
    sampler, pick = untrained(), random.Random(1)
    for _ in range(30):
        prompt = "at" + (TEXT[:60] + " é 李 <|endoftext|> <")[: pick.randint(1, 80)]
        drawn = finish(generate(sampler, SamplingSettings(prompt=prompt, n=4, max_tokens=3, seed=0)))
        assert all(each.text.startswith(prompt) and len(each.text) > len(prompt) for each in drawn.samples)


def test_the_odds_are_the_models_own_given_the_text():
    sampler = untrained()
    tokenizer, prompt = sampler.tokenizer, "at Holme"
    tokens = tokenizer.encode(prompt).tolist()
    first = next(n for n in range(len(tokens)) if tokenizer.decode(tokens[n:]).startswith(" H"))
    assert len(tokens) - first > 1
    (whole,) = tokenizer.encode(" Holmes").tolist()
    table = sampler.model(torch.arange(len(tokenizer))[:, None]).softmax(-1).detach()
    in_one = table[tokens[first - 1], whole]
    chance = 1.0
    in_pieces = 0.0
    for place in range(first, len(tokens)):
        rest = tokenizer.decode(tokens[place:])
        covering = [each for each in range(len(tokenizer)) if tokenizer.decode([each]).startswith(rest)]
        in_pieces += chance * sum(table[tokens[place - 1], each] for each in covering if each != whole)
        chance *= table[tokens[place - 1], tokens[place]]

    generation = GenerationBatch(sampler, SamplingSettings(starts_with=prompt), "", 4000)
    generation.grow(torch.Generator().manual_seed(0))
    share = Counter(each.text for each in generation.samples())["at Holmes"] / 4000
    assert share == pytest.approx(float(in_one / (in_one + in_pieces)), abs=0.02)
