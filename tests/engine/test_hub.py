import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load, save_file

from engine.data.tokens.bpe import BpeTokenizer
from engine.errors import UserError
from engine.experiment.opening import build_task
from engine.job import finish
from engine.models.formats import adapter_for
from engine.pretrained.hub import load_hub_model
from tests.engine.finetune.tables import labelled
from tests.helpers import command, tiny, train

KINDS = {
    "gpt1": ("openai-gpt", {}),
    "gpt2": ("gpt2", {}),
    "gpt2-untied": ("gpt2", {"tie_word_embeddings": False, "activation_function": "gelu", "n_inner": 24}),
}


def saved(kind: str = "gpt2", n_positions: int = 24) -> transformers.PreTrainedModel:
    """A tiny random model in the folder `model`, with no weight left at a value that would hide a mix-up."""
    tokenizer = BpeTokenizer.fit(["bada kimo bada kimo"], True, 262)
    model_type, extra = KINDS[kind]
    sizes = {
        "vocab_size": len(tokenizer),
        "n_positions": n_positions,
        "n_embd": 16,
        "n_layer": 2,
        "n_head": 2,
    }
    config = transformers.AutoConfig.for_model(model_type, bos_token_id=0, eos_token_id=0, **sizes, **extra)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.add_(0.3 * torch.randn_like(weight))
    model.save_pretrained("model")
    Path("model/tokenizer.json").write_text(tokenizer.definition, "utf-8")
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_our_logits_match_transformers_and_the_names_lead_back(kind):
    theirs = saved(kind)
    task = finish(build_task(tiny("gpt", {"finetune.base": "model"})))
    tokens = torch.randint(len(task.tokenizer), (3, 24))
    torch.testing.assert_close(task.model.eval()(tokens), theirs(tokens).logits, atol=1e-4, rtol=0)
    settings = task.config.model
    assert settings.type == "gpt"
    returned = adapter_for(settings).their_weights(task.model.state_dict(), settings)
    assert all(torch.equal(returned[name], weight) for name, weight in theirs.named_parameters())


def test_a_hub_model_is_trained_further_sampled_and_fine_tuned():
    saved("gpt1")
    folder = str(Path("model").resolve())
    weights = load(
        Path("model/model.safetensors").read_bytes()
    )  # a mapped file cannot be replaced on Windows
    bare = {name.removeprefix("transformer."): weight for name, weight in weights.items()}
    save_file(bare | {"h.0.attn.bias": torch.ones(1, 1, 24, 24)}, "model/model.safetensors")  # as on the hub
    assert command("sample", folder, "--prompt", "bada", "--max-tokens", 3).out.startswith("bada")
    further = train(
        tiny("gpt", {"finetune.base": folder, "finetune.context": 6, "data.kind": "text"}, steps=2)
    )
    assert (further.config().model.block_size, further.config().data.tokenizer) == (6, "bpe")
    assert command("sample", further.path, "--prompt", "李", "--max-tokens", 9).out.startswith("李")
    tuned = train(labelled(values={"finetune.base": folder}, steps=2))
    assert command("predict", tuned.path, "李明", "--json").json["label"] in "aeo"


@pytest.mark.parametrize(("name", "cause"), [("pytorch_model.bin", r"\.bin file")])
def test_a_folder_with_its_weights_in_another_form_says_which(name, cause):
    saved()
    Path("model/model.safetensors").rename(Path("model", name))
    with pytest.raises(UserError, match=cause):
        finish(load_hub_model("model"))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", {"model_type": "gpt9"}, "type 'gpt9'"),
        ("config.json", {"model_type": "bert"}, "left to right"),
        ("config.json", {"model_type": "t5"}, "left to right"),
        ("config.json", {"quantization_config": {"quant_method": "gptq"}}, "quantised"),
        ("config.json", {"architectures": ["Mine"], "auto_map": {"AutoModel": "mine.Mine"}}, "never runs"),
        ("config.json", {"n_layer": 3}, "lacks the weight"),
        ("config.json", {"n_embd": 32}, "do not fit"),
        ("config.json", b"[", "not a model's configuration"),
        ("tokenizer.json", b"{}", "tokenizer of"),
        ("model.safetensors", b"short", "cut short"),
        ("model.safetensors", None, "has no model.safetensors"),
    ],
)
def test_a_folder_that_cannot_load_says_why(name, change, message):
    saved()
    path = Path("model", name)
    if isinstance(change, dict):
        change = json.dumps(json.loads(path.read_text()) | change).encode()
    path.unlink()
    if change:
        path.write_bytes(change)
    with pytest.raises(UserError, match=message):
        finish(build_task(tiny("gpt", {"finetune.base": "model"})))
