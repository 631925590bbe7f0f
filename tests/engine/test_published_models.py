"""Published models of many architectures beside transformers, as tiny random ones that it saves."""

import io
import json
from contextlib import closing
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load, save_file

from engine.errors import UserError
from engine.experiment.loaded import LoadedRun, published_sampler
from engine.job import finish
from engine.models import gpt
from engine.pretrained.hub import load_hub_model
from engine.runs.checkpoint import read_checkpoint
from engine.runs.folder import RunFolder
from engine.sampling.predict import Continuation
from engine.sampling.settings import SamplingSettings
from engine.service import commands
from engine.service.open_run import OpenRun
from tests.engine.finetune.llama import TEMPLATE, chat_config, conversation, saved_llama
from tests.helpers import assert_same_run, child, command, outcome, replies, resume, tiny, train

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"num_key_value_heads": 2}
LLAMA_3_ROPE = {
    **{"rope_type": "llama3", "rope_theta": 500_000.0, "factor": 32.0},
    **{"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16},
}
TIED_AND_LONG = {"tie_word_embeddings": True, "max_position_embeddings": 131_072}
GEMMA = {"head_dim": 16, "sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "qwen2": ("qwen2", GROUPED),
    "qwen3": ("qwen3", GROUPED | TIED_AND_LONG | {"head_dim": 16}),
    "gemma3": ("gemma3_text", GROUPED | GEMMA),
    "llama3.2": ("llama", GROUPED | TIED_AND_LONG | {"rope_parameters": LLAMA_3_ROPE}),
    "pythia": ("gpt_neox", {}),
}
every_architecture = pytest.mark.parametrize("name", ARCHITECTURES)


def saved(name, spare_rows=7):
    """In the folder `model`, in 16 bits and with more rows than tokens, as these are published."""
    saved_llama()
    model_type, own = ARCHITECTURES[name]
    transformers.AutoConfig.for_model(model_type).save_pretrained("model")
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")  # which may depend on the model's type
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer) + spare_rows, bos_token_id=0, eos_token_id=0, **SIZES | own
    )
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for weight in model.parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    model.bfloat16().save_pretrained("model")
    return transformers.AutoModelForCausalLM.from_pretrained("model", dtype=torch.float32), tokenizer


def change_json(name, **values):
    path = Path("model", name)
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def add_weights(weights):
    path = Path("model/model.safetensors")
    save_file(load(path.read_bytes()) | weights, path, {"format": "pt"})


@every_architecture
@torch.no_grad()
def test_the_logits_are_those_of_transformers_also_through_the_cache(name):
    theirs, tokenizer = saved(name)
    model, tokens = finish(published_sampler("model")).model.eval(), torch.randint(250, (2, 24))
    expected = theirs(tokens).logits[..., : len(tokenizer)]
    torch.testing.assert_close(model(tokens), expected, atol=1e-4, rtol=0)

    continuation, lengths_read = Continuation(model, tokens[:, :6], 0), []
    model.parts().embedding.register_forward_hook(lambda _, given, __: lengths_read.append(given[0].shape[1]))
    for place in range(6, 24):
        torch.testing.assert_close(continuation.logits(), expected[:, place - 1], atol=1e-4, rtol=0)
        continuation.append(tokens[:, place])
    assert lengths_read == [6] + [1] * 17


@every_architecture
def test_it_is_tuned_with_lora_resumed_and_exported(name):
    saved(name)
    config = chat_config({"model.dropout": 0.1}, steps=12, lr=0.02)
    run = resume(train(config, until=5))
    assert_same_run(run, train(config))
    assert all("lora_" in each for each in read_checkpoint(run.checkpoint_file()).weights)
    loaded, tokens = LoadedRun(run), torch.randint(250, (2, 24))
    ours = loaded.model.eval()(tokens)
    assert not torch.allclose(ours, finish(published_sampler("model")).model.eval()(tokens), atol=0.1)

    exported = command("export", run.path, "--to", "out", "--json").json
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained("./out", output_loading_info=True)
    assert (exported["architecture"], exported["obstacles"]) == (type(theirs).__name__, [])
    assert not any(report.values())
    torch.testing.assert_close(theirs(tokens).logits, ours)
    assert not any(Path.cwd().name in path.read_text() for path in Path("out").glob("*.json"))

    tokenizer = transformers.AutoTokenizer.from_pretrained("./out")
    asked = tokenizer.apply_chat_template(
        conversation("sky colour"), add_generation_prompt=True, return_tensors="pt"
    )
    assert asked.input_ids[0].tolist() == loaded.tokenizer.opening("sky colour")
    written = theirs.generate(**asked, max_new_tokens=5)[0, asked.input_ids.shape[1] :]
    greedy = ("--prompt", "sky colour", "--temperature", 0, "--max-tokens", 5, "-n", 1, "--json")
    for source in (run.path, "out"):
        [sample] = command("sample", source, *greedy).json["samples"]
        assert sample["text"] == loaded.tokenizer.decode(written.tolist())


@pytest.mark.parametrize("kind", ["text", "lines"])
def test_a_chat_model_tuned_on_other_data_still_ends_its_answers_in_transformers(kind):
    saved("qwen3")
    end_of_answer = train_and_export(chat_config(steps=1), "chatting").eos_token_id
    Path("plain.txt").write_text("".join(f"the sky is blue {number}\n" for number in range(200)))
    values = {"data.source": str(Path("plain.txt").resolve()), "data.kind": kind, "finetune.context": 32}
    config = chat_config(steps=1).with_values(values)
    assert len(end_of_answer) == 1 and end_of_answer[0] in train_and_export(config, "other").eos_token_id


def train_and_export(config, folder):
    """Returns the export's settings for generation."""
    assert command("export", train(config).path, "--to", folder).status == 0
    return transformers.GenerationConfig.from_pretrained(f"./{folder}")


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_tied_model_learns_new_tokens_and_is_a_base_in_turn(lora_rank):
    saved("qwen3")
    Path("model/chat_template.jinja").unlink()  # so that pairs need a token of their own
    run = train(chat_config({"finetune.lora_rank": lora_rank}, steps=3))
    assert command("export", run.path, "--to", "out").status == 0
    theirs, tokens = transformers.AutoModelForCausalLM.from_pretrained("./out"), torch.randint(250, (2, 9))
    torch.testing.assert_close(theirs(tokens).logits, LoadedRun(run).model.eval()(tokens))
    again = command("run", run.config_file, "--set", f"finetune.base={run.path}", "--json")
    assert again.json["status"] == "finished"


def test_a_tokenizer_may_have_a_token_that_the_model_lacks():
    saved("gemma3", spare_rows=-1)
    assert command("sample", "model", "--prompt", "sky ", "--max-tokens", 2).status == 0
    loaded = LoadedRun(train(chat_config(steps=1)))
    trained = finish(loaded.task()).model
    assert loaded.model.parts().embedding.weight.equal(trained.parts().embedding.weight)


def test_the_playground_can_ask_all_its_questions_and_changes_nothing():
    saved("gemma3")
    config = chat_config({"probe.lr_steps": 20, "probe.overfit_steps": 3}, steps=4)
    with closing(OpenRun(Path("runs"))) as run:
        finish(run.start(config, "probed", paused=True))
        loaded = finish(run.loaded())
        for question in (
            *(commands.Generate(SamplingSettings(n=1, max_tokens=3)), commands.Explain("sky")),
            *(commands.Inspect("sky"), commands.Trace("sky", 1), commands.Neighbours("a")),
            *(commands.DrawModel(loaded.config.model, len(loaded.tokenizer)), commands.Measure(config)),
            *(commands.FindLr(config), commands.Overfit(config)),
        ):
            assert replies(question.job(run))
        finish(run.train(4))
        while run.idle_seconds() is not None:
            finish(run.train_a_little())
    assert_same_run(RunFolder(run.state.run_dir), train(config))


def test_it_holds_a_conversation_as_published(monkeypatch):
    theirs, tokenizer = saved("qwen3")
    asked = tokenizer.apply_chat_template(
        conversation("sky"), add_generation_prompt=True, return_tensors="pt"
    )
    first = theirs(asked.input_ids).logits[0, -1, : len(tokenizer)].argmax()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"sky\n")))
    answer = command("chat", "model", "--temperature", 0, "--max-tokens", 1)
    assert answer.out.strip() == tokenizer.decode(first).strip()


@pytest.mark.parametrize("form", ["gguf", "onnx"])
def test_another_format_is_refused_by_name(form):
    saved("pythia")
    refusal = command("export", train(chat_config(steps=1)).path, "--to", "out", "--format", form).refusal
    assert all(words in refusal for words in ("gpt_neox", form, "without --format"))


def test_a_plain_llama_with_a_long_context_becomes_our_gpt():
    saved_llama(context=131_072)
    settings = finish(load_hub_model("model")).settings
    assert (settings.type, settings.block_size) == ("gpt", 65_536)


def test_a_model_stays_their_module_if_our_gpt_disagrees(monkeypatch):
    theirs, _ = saved_llama()
    monkeypatch.setitem(gpt.ACTIVATIONS, "swiglu", lambda x: x.chunk(2, -1)[0])
    base, tokens = finish(load_hub_model("model")), torch.randint(250, (2, 9))
    assert base.settings.type == "transformers"
    torch.testing.assert_close(base.model(base.settings, base.tokenizer)(tokens), theirs(tokens).logits)


def test_weights_that_would_go_unused_are_refused_unless_they_change_nothing():
    saved_llama()
    add_weights(
        {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4), "score.weight": torch.ones(2)}
    )
    assert finish(load_hub_model("model")).settings.type == "gpt"
    add_weights({"model.layers.0.mlp.ffn_layernorm.weight": torch.ones(48)})  # as BitNet has
    with pytest.raises(UserError, match="ffn_layernorm"):
        finish(load_hub_model("model"))


def test_a_configuration_that_understates_the_precision_rounds_nothing():
    theirs, _ = saved_llama()
    change_json("config.json", dtype="bfloat16")
    assert finish(load_hub_model("model")).weights["embedding.weight"].equal(theirs.model.embed_tokens.weight)


def test_the_template_and_the_start_token_are_those_that_transformers_takes():
    saved_llama(template="{{ bos_token }}" + TEMPLATE)
    change_json("tokenizer_config.json", chat_template="an older one")
    Path("model/special_tokens_map.json").write_text('{"bos_token": "<|open|>"}')
    pieces = tokenizers.Tokenizer.from_file("model/tokenizer.json")
    start = ("<|open|>", pieces.token_to_id("<|open|>"))
    pieces.post_processor = tokenizers.processors.TemplateProcessing("<|open|> $A", special_tokens=[start])
    pieces.save("model/tokenizer.json")
    theirs = transformers.AutoTokenizer.from_pretrained("model")

    assert finish(published_sampler("model")).tokenizer.opening("sky") == theirs("sky").input_ids
    asked = theirs.apply_chat_template(conversation("sky"), add_generation_prompt=True).input_ids
    assert LoadedRun(train(chat_config(steps=1))).tokenizer.opening("sky") == asked
    assert asked[:2] == [start[1]] * 2


def test_code_in_a_folder_never_runs():
    saved("qwen2")
    Path("model/mine.py").write_text("open('ran', 'w')")
    classes = {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"}
    change_json("config.json", auto_map=classes)
    change_json("tokenizer_config.json", auto_map={"AutoTokenizer": [None, "mine.Tokenizer"]})
    assert command("sample", "model", "--max-tokens", 1).status == 0
    change_json("config.json", model_type="mine")
    assert "never runs" in command("sample", "model").refusal
    assert not Path("ran").exists()


def test_transformers_says_nothing_and_is_imported_only_for_a_published_model():
    saved("pythia")
    with child("sample", "model", "--max-tokens", 2, "-n", 1) as process:
        assert all(line == "reading model" for line in outcome(process).err.splitlines())
    with child("sample", train(tiny("gpt")).path, env={"PYTHONPROFILEIMPORTTIME": "1"}) as process:
        assert " transformers" not in outcome(process).err
