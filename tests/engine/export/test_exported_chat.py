"""transformers asks an exported model as we do, and so gets the same answers."""

from pathlib import Path

import gguf
import pytest
import transformers

from engine.experiment.loaded import LoadedRun
from tests.engine.finetune.llama import COLOURS, chat_config, conversation, saved_llama, write_conversations
from tests.engine.test_hub import saved
from tests.helpers import command, train

FORMS = ("what colour is {}", "{} colour", "is {} what", "colour is {}")
QUESTIONS = ("sky colour", "what colour is coal")


def tuned(base, system):
    values = {"finetune.lora_rank": 0}
    if base == "characters":
        values |= {"finetune.base": "none", "model.style": "gpt2", "model.block_size": 64}
    elif base == "no template":
        saved(n_positions=64)
    else:
        saved_llama()
    config = chat_config(values, steps=30)
    rows = [
        conversation(form.format(thing), colour, system=system)
        for thing, colour in COLOURS.items()
        for form in FORMS
    ]
    write_conversations(rows)  # in place of the file that the config names
    return train(config)


@pytest.mark.parametrize("system", [None, "be kind"])
@pytest.mark.parametrize("base", ["template", "no template", "characters"])
def test_a_padded_batch_of_questions_gets_our_answers(base, system):
    run = tuned(base, system)
    assert command("export", run.path, "--to", "out", "--checkpoint", "latest").status == 0
    model = transformers.AutoModelForCausalLM.from_pretrained(Path("out"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(Path("out"), padding_side="left")
    asked = tokenizer.apply_chat_template(
        [*map(conversation, QUESTIONS)], add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    written = model.generate(**asked, max_new_tokens=8)[:, asked.input_ids.shape[1] :]

    greedy = ("--temperature", 0, "--max-tokens", 8, "-n", 1, "--checkpoint", "latest", "--json")
    for row, question in enumerate(QUESTIONS):
        ids = asked.input_ids[row][asked.attention_mask[row].bool()].tolist()
        assert ids == LoadedRun(run).tokenizer.opening(question)
        assert ("be kind" in tokenizer.decode(ids)) == bool(system)
        [ours] = command("sample", run.path, "--prompt", question, *greedy).json["samples"]
        assert ours["text"] == tokenizer.decode(written[row], skip_special_tokens=True)


def test_llama_cpp_gets_a_template_that_the_base_lacked():
    run = tuned("no template", "be kind")
    assert command("export", run.path, "--to", "out", "--format", "gguf").status == 0
    fields = {name: field.contents() for name, field in gguf.GGUFReader("out/model.gguf").fields.items()}
    tokenizer = LoadedRun(run).tokenizer
    assert fields["tokenizer.chat_template"] == tokenizer.chat_template != ""
    assert fields["tokenizer.ggml.padding_token_id"] == tokenizer.boundary
