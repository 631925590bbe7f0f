"""Conversations: their tokens, their loss, and holding one."""

import io
import sys
from pathlib import Path

import pytest
import torch
import transformers

from engine.data.dialogue import Dialogue, Turn
from engine.data.pairs import load_pairs
from engine.data.tokens.chat import ChatTokenizer
from engine.errors import UserError
from engine.experiment.loaded import LoadedRun
from engine.experiment.opening import build_task
from engine.job import finish
from engine.pretrained.hub import load_hub_model
from engine.probes.inside import look_inside
from engine.tasks import answers
from tests.engine.finetune.llama import chat_config, conversation, saved_llama, write_conversations
from tests.engine.test_pairs import reversing
from tests.helpers import command, tiny, train

TALK = conversation("what colour is 李", "blue", "and snow", "white, 42", system="Be kind.")


@pytest.fixture
def chat(monkeypatch):
    def held(lines, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
        return command("chat", *arguments, "--temperature", 0)

    return held


def chat_tokenizer():
    return ChatTokenizer(finish(load_hub_model("model")).tokenizer, ["hi"])


def greedy(model, tokenizer, messages, most):
    given = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    written = model.generate(
        **given, max_new_tokens=most, do_sample=False, eos_token_id=tokenizer.eos_token_id
    )
    return tokenizer.decode(written[0, given["input_ids"].shape[1] :]).removesuffix(tokenizer.eos_token)


@pytest.mark.parametrize("messages", [TALK, TALK[1:], TALK[1:3]])
def test_the_ids_are_those_of_transformers_and_only_answers_are_targets(messages):
    _, theirs = saved_llama()
    ours, turns = chat_tokenizer(), [Turn(each["role"], each["content"]) for each in messages]
    pair = ours.encode_pairs([Dialogue(tuple(turns))])
    assert (
        pair.stream.tolist() == theirs.apply_chat_template(messages)["input_ids"][:-1]
    )  # less its last line end
    written = "".join(f" {each['content']}<|close|>" for each in messages if each["role"] == "assistant")
    assert theirs.decode(pair.stream[pair.is_answer]) == written
    asking = theirs.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
    assert ours.after(turns[:-2]).opening(turns[-2].text) == asking


def test_a_published_model_remembers_the_conversation_until_it_is_told_to_forget(chat):
    model, tokenizer = saved_llama()
    turns = chat("sky\n\ngrass\n/new\ngrass\n", "model", "--max-tokens", 5, "--system", "Hm.", "--json").json[
        "turns"
    ]
    first = turns[0]["answer"]
    asked = [conversation(*each, system="Hm.") for each in (["sky"], ["sky", first, "grass"], ["grass"])]
    assert [each["answer"] for each in turns] == [greedy(model, tokenizer, each, 5).strip() for each in asked]


def test_a_tuned_model_gives_its_facts_back_beside_its_base_and_in_transformers(chat):
    model, tokenizer = saved_llama()
    run = train(chat_config(steps=150, lr=0.02))
    options = (run.path, "--base", "--max-tokens", 6, "--checkpoint", "latest")
    untuned = greedy(model, tokenizer, conversation("what colour is sky"), 6).strip()
    [turn] = chat("what colour is sky\n", *options, "--json").json["turns"]
    assert (turn["answer"], turn["base"]) == ("blue", untuned)
    assert chat("what colour is sky\n", *options).out.startswith("tuned: blue\nbase: ")

    command("export", run.path, "--to", "out", "--checkpoint", "latest")
    exported = (
        kind.from_pretrained("out")
        for kind in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )
    assert greedy(*exported, conversation("what colour is sky"), 6) == " blue"
    assert chat("what colour is sky\n", "out").out == "blue\n"


def test_old_turns_go_when_the_context_is_full(chat):
    saved_llama(context=64)
    result = chat("what colour is the sky\n" * 5, "model", "--max-tokens", 3, "--json")
    assert len(result.json["turns"]) == 5 and "no longer sees the first" in result.err
    assert "sees only 64" in chat("sky? " * 50, "model").refusal


def test_a_model_of_plain_pairs_answers_and_any_other_is_sent_to_sample(chat):
    run = train(reversing())
    expected = command("sample", run.path, "--prompt", "ab", "--temperature", 0, "-n", 1).out
    assert chat("cd\nab\n", run.path).out.endswith(expected)
    assert "use sample" in chat("hi\n", train(tiny()).path).refusal
    assert "no base model" in chat("ab\n", run.path, "--base").refusal


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_base_that_cannot_chat_is_to_be_left_out(chat, lora_rank):
    base = train(tiny("gpt", {"model.block_size": 16}, steps=1))
    values = {"finetune.base": str(base.path.resolve()), "finetune.lora_rank": lora_rank}
    run = train(reversing(values=values, steps=1))
    refusal = chat("ab\n", run.path, "--base").refusal
    assert "no chat template" in refusal and "leave out --base" in refusal and "use sample" not in refusal
    assert chat("ab\n", run.path).status == 0


@pytest.mark.parametrize(
    "template",
    [
        "{{ cycler.__init__.__globals__.os.mkdir('escaped') }}",
        "{% include 'words.txt' %}",
        "{{ messages.append(1) }}",
        "{{ 'a' * 10000000000 }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}x{% endfor %}{% endfor %}",
        "{% if %}",
        "{{ raise_exception('No.') }}",
    ],
)
def test_a_template_cannot_leave_its_sandbox(template):
    saved_llama(template=template)
    with pytest.raises(UserError, match="chat template"):
        chat_tokenizer()
    assert not Path("escaped").exists()


def test_an_unanswered_end_is_left_out():
    source = write_conversations([conversation("a", "b", "c"), conversation("d"), TALK], "odd.jsonl")
    corpus = load_pairs(chat_config({"data.source": source}).data)
    assert "a\0b" in corpus.splits["train"] + corpus.splits["val"] and corpus.items == 2
    assert "2 conversations" in corpus.notes[0]


def test_the_probes_take_a_chat_model():
    saved_llama()
    run = train(chat_config())
    assert "colour" in command("data", run.config_file).out
    traced = command("trace", run.path, "sky -> bl", "--json").json
    assert {"blocks.0.mlp.swiglu", "probabilities"} <= {stage["name"] for stage in traced["stages"]}
    assert command("score", run.path, "--prompt", "sky", "blue", "--json").json["rows"][0]["tokens"] == 2
    assert (
        command("report", run.path, "--to", "r.html", "--lr-seconds", 0, "--json").json["left_out"][1:] == []
    )


@pytest.mark.parametrize("row", [30, 256])
def test_sharing_the_system_message_changes_neither_the_loss_nor_a_gradient(row, monkeypatch):
    saved_llama()
    monkeypatch.setattr(answers, "SHARING_ROW", row)
    task, results = finish(build_task(chat_config({"finetune.lora_rank": 0}))), []
    for shortest in (1000, 8):
        monkeypatch.setattr(answers, "SHORTEST_PREFIX", shortest)
        batch = task.get_batch(0, 9, slice(0, 9))
        loss = task(batch)[0]
        results.append((batch.inputs.numel(), loss, torch.autograd.grad(loss, list(task.parameters()))))
    (apart, *expected), (shared, *found) = results
    assert shared < apart
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_a_chat_model_can_be_looked_into():
    saved_llama()
    trainer = finish(LoadedRun(train(chat_config(steps=2))).trainer())
    inside = look_inside(trainer, "")
    assert inside.outputs and inside.layers and inside.heatmaps
