"""The Llama style beside transformers, in both directions."""

from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

from engine.errors import UserError
from engine.experiment.loaded import LoadedRun
from engine.job import finish
from engine.pretrained.hub import load_hub_model
from tests.engine.finetune.llama import saved_llama
from tests.engine.models.test_conformance import config_of
from tests.helpers import command, train


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"tie_word_embeddings": True, "num_key_value_heads": 4, "rms_norm_eps": 0.01},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}},
        {"dtype": torch.bfloat16, "shard_size": "20KB"},
    ],
    ids=["plain", "tied", "rotary base", "bf16 shards"],
)
def test_our_logits_match_transformers(form):
    theirs, _ = saved_llama(**form)
    assert ("shard_size" in form) == Path("model/model.safetensors.index.json").exists()
    base, tokens = finish(load_hub_model("model")), torch.randint(250, (2, 40))
    assert base.settings.type == "gpt"
    ours = base.model(base.settings, base.tokenizer).eval()
    torch.testing.assert_close(ours(tokens), theirs(tokens).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("switches", [{}, {"kv_heads": 1, "tie_output": False, "rotary_base": 20.0}])
def test_one_trained_here_loads_in_transformers(switches):
    run = train(config_of({"type": "gpt", "style": "llama"} | switches))
    assert command("export", run.path, "--to", "out", "--json").json["architecture"] == "LlamaForCausalLM"
    theirs, tokens = transformers.AutoModelForCausalLM.from_pretrained("out"), torch.randint(14, (2, 12))
    torch.testing.assert_close(LoadedRun(run).model.eval()(tokens), theirs(tokens).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "change",
    [
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}},
        {"head_dim": 4},
        {"attention_bias": True},
        {"hidden_act": "gelu"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_what_our_gpt_would_compute_differently_runs_as_their_module(change):
    theirs, _ = saved_llama(**change)
    base, tokens = finish(load_hub_model("model")), torch.randint(250, (2, 40))
    assert base.settings.type == "transformers"
    torch.testing.assert_close(base.model(base.settings, base.tokenizer)(tokens), theirs(tokens).logits)


def test_a_shard_that_is_missing_or_elsewhere_is_named():
    saved_llama(shard_size="20KB")
    shard = sorted(Path("model").glob("model-*"))[1]
    shard.rename(shard.name)
    with pytest.raises(UserError, match=shard.name):
        finish(load_hub_model("model"))
    index = Path("model/model.safetensors.index.json")
    index.write_text(index.read_text().replace(shard.name, f"../{shard.name}"))
    with pytest.raises(UserError, match="a file beside it"):
        finish(load_hub_model("model"))


def test_a_text_begins_with_the_token_that_the_model_is_used_to():
    _, tokenizer = saved_llama()
    first = tokenizer.convert_tokens_to_ids("<|open|>")
    tokenizer.bos_token = "<|open|>"
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<|open|> $A", special_tokens=[("<|open|>", first)]
    )
    tokenizer.save_pretrained("model")
    ours = finish(load_hub_model("model")).tokenizer.adapted([], bounded=False)
    assert ours.opening("sky is") == tokenizer("sky is").input_ids and ours.start == first
