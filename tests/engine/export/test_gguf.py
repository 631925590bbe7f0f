"""Files for llama.cpp. tests/benchmarks/llama_cpp.py runs the real thing."""

from pathlib import Path

import gguf
import pytest
import torch

from engine.experiment.loaded import LoadedRun
from tests.engine.finetune.llama import TEMPLATE, chat_config, saved_llama
from tests.engine.finetune.tables import labelled
from tests.engine.models.test_conformance import config_of
from tests.helpers import command, train


def exported(config):
    run = train(config)
    result = command("export", run.path, "--to", "out", "--format", "gguf", "--json")
    assert "model.gguf" in result.json["files"]
    reader = gguf.GGUFReader("out/model.gguf")
    fields = {name: field.contents() for name, field in reader.fields.items()}
    return LoadedRun(run), fields, {each.name: torch.tensor(each.data) for each in reader.tensors}


@pytest.mark.parametrize("style", ["llama", "gpt2"])
@pytest.mark.parametrize("tied", [True, False])
def test_it_has_every_weight_under_a_name_that_llama_cpp_knows(style, tied):
    loaded, fields, tensors = exported(config_of({"type": "gpt", "style": style, "tie_output": tied}))
    known = gguf.get_tensor_name_map(getattr(gguf.MODEL_ARCH, style.upper()), 2)
    assert all(known.get_name(name, (".weight", ".bias")) == name for name in tensors)
    ours, theirs = (
        torch.cat([w.flatten() for w in each]) for each in (loaded.model.parameters(), tensors.values())
    )
    assert ours.sort().values.equal(theirs.sort().values)
    assert (fields["general.architecture"], fields[f"{style}.block_count"]) == (style, 2)
    assert (
        fields["tokenizer.ggml.add_bos_token"]
        and fields["tokenizer.ggml.eos_token_id"] == loaded.tokenizer.boundary
    )


def test_rotary_pairs_become_neighbours():
    loaded, _, tensors = exported(config_of({"type": "gpt", "style": "llama", "kv_heads": 1}))
    qkv = loaded.model.blocks[0].attention.qkv.weight
    assert tensors["blk.0.attn_q.weight"].equal(qkv[[0, 2, 1, 3, 4, 6, 5, 7]])
    assert tensors["blk.0.attn_k.weight"].equal(qkv[[8, 10, 9, 11]])
    assert tensors["blk.0.attn_v.weight"].equal(qkv[12:])


def test_running_text_of_any_characters_gets_merges_and_an_end_of_its_own():
    Path("text.txt").write_text("é 李\n" * 100, encoding="utf-8")
    data = {"data.kind": "text", "data.source": str(Path("text.txt").resolve())}
    _, fields, tensors = exported(config_of({"type": "gpt", "style": "llama"}, data))
    assert fields["tokenizer.ggml.tokens"] == ["Ċ", "Ġ", "Ã©", "æĿİ", "<|endoftext|>"]
    assert fields["tokenizer.ggml.merges"] == ["Ã ©", "æ Ŀ", "æĿ İ"]
    assert len(tensors["token_embd.weight"]) == 5 and fields["tokenizer.ggml.eos_token_id"] == 4


def test_a_chat_model_takes_its_template_along():
    _, tokenizer = saved_llama()
    _, fields, _ = exported(chat_config())
    assert fields["tokenizer.chat_template"] == TEMPLATE
    assert fields["tokenizer.ggml.eos_token_id"] == tokenizer.eos_token_id
    assert not fields["tokenizer.ggml.add_bos_token"]


def test_added_tokens_stay_whole_and_the_template_writes_its_own_start_token():
    _, tokenizer = saved_llama(template="{{ bos_token }}" + TEMPLATE)
    tokenizer.add_tokens(["<think>"])
    tokenizer.bos_token = "<|open|>"
    tokenizer.save_pretrained("model")
    _, fields, _ = exported(chat_config(steps=1))
    types = dict(zip(fields["tokenizer.ggml.tokens"], fields["tokenizer.ggml.token_type"], strict=True))
    kinds = gguf.TokenType
    assert [types["<think>"], types["<|open|>"], types["a"]] == [
        kinds.USER_DEFINED,
        kinds.CONTROL,
        kinds.NORMAL,
    ]
    assert fields["tokenizer.ggml.bos_token_id"] == tokenizer.bos_token_id != 0
    assert fields["tokenizer.ggml.padding_token_id"] == tokenizer.eos_token_id


@pytest.mark.parametrize(
    ("make", "switch"),
    [
        (lambda: config_of("mlp"), 'model.type = "mlp"'),
        (lambda: config_of({"type": "gpt", "style": "llama", "qk_norm": True}), "model.qk_norm = true"),
        (lambda: config_of({"type": "gpt", "style": "gpt1"}), 'model.norm = "post"'),
        (
            lambda: config_of({"type": "gpt", "style": "gpt2", "activation": "relu"}),
            'model.activation = "relu"',
        ),
        (lambda: config_of({"type": "gpt", "style": "gpt2"}, {"mixture.type": "ngram"}), "mixture.type"),
        (
            lambda: config_of(
                {"type": "gpt", "style": "gpt2"}, {"data.tokenizer": "word", "data.max_unknown": 1.0}
            ),
            '"word"',
        ),
        (lambda: labelled(values={"model.style": "gpt2"}, steps=1), 'data.kind = "labelled"'),
    ],
)
def test_a_refusal_names_the_switch_that_is_in_the_way(make, switch):
    refusal = command("export", train(make()).path, "--to", "out", "--format", "gguf").refusal
    assert switch in refusal and not Path("out").exists()
