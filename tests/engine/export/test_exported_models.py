"""An export is read by other people's libraries, and means the same there."""

import json
import random
from pathlib import Path

import pytest
import tokenizers
import torch
from safetensors.torch import load_file

from engine.experiment.loaded import LoadedRun
from engine.runs.checkpoint import read_checkpoint, save_checkpoint
from tests.helpers import command, tiny, train

CONTEXT = 16
WORDS = ["the", "cat", "isn't", "well-fed,", "李明", "Åsa", "(sat)", "on", "a", "mat.", "what?!", "$5"]


def prose() -> str:
    pick = random.Random(0)
    lines = (" ".join(pick.choices(WORDS, k=pick.randint(2, 4))) for _ in range(150))
    Path("prose.txt").write_text("\n".join(lines), "utf-8")
    return str(Path("prose.txt").resolve())


def shaken_gpt(values):
    """With every weight random, no mix-up can hide behind a zero bias or a gain of one."""
    common = {"data.source": prose(), "data.vocab_size": 280, "model.block_size": CONTEXT, "model.layers": 2}
    run = train(tiny("gpt", common | values, steps=1))
    saved = read_checkpoint(run.checkpoint_file())
    generator = torch.Generator().manual_seed(0)
    for name, weight in saved.weights.items():
        saved.weights[name] = weight + 0.5 * torch.randn(weight.shape, generator=generator)
    save_checkpoint(saved)
    return run


@pytest.mark.parametrize(
    ("style", "tokenizer", "kind", "switches", "architecture"),
    [
        ("gpt1", "char", "lines", {}, "OpenAIGPTLMHeadModel"),
        ("gpt1", "bpe", "text", {"bias": False, "tie_output": False}, "OpenAIGPTLMHeadModel"),
        ("gpt1", "word", "lines", {"activation": "gelu", "bias": False}, "OPTForCausalLM"),
        ("gpt1", "char", "text", {"hidden_size": 12, "tie_output": False}, "OPTForCausalLM"),
        ("gpt2", "char", "text", {"activation": "gelu", "bias": False}, "GPT2LMHeadModel"),
        ("gpt2", "bpe", "lines", {"tie_output": False}, "GPT2LMHeadModel"),
        ("gpt2", "word", "text", {"activation": "relu2", "hidden_size": 12}, "GPT2LMHeadModel"),
    ],
)
def test_transformers_writes_the_same_greedy_text(style, tokenizer, kind, switches, architecture):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    values = {"model.style": style, "data.tokenizer": tokenizer, "data.kind": kind}
    run = shaken_gpt(values | {f"model.{name}": value for name, value in switches.items()})
    assert command("export", run.path, "--to", "out", "--json").json["architecture"] == architecture

    model, loading = AutoModelForCausalLM.from_pretrained("out", output_loading_info=True)
    assert (type(model).__name__, any(loading.values())) == (architecture, False)
    theirs, ours = AutoTokenizer.from_pretrained("out"), LoadedRun(run).sampler
    assert len(theirs) == len(ours.tokenizer)
    everything = " ".join(WORDS) + "\n the  cat" * (kind == "text")
    ids = ours.prompt_tokens(everything)[0].tolist()
    assert theirs(everything, verbose=False).input_ids == ids
    assert theirs.decode(ids, skip_special_tokens=True) == ours.tokenizer.decode(ids)
    window = torch.tensor([ids[:CONTEXT]])
    torch.testing.assert_close(model(window).logits, ours.model.eval()(window), atol=5e-5, rtol=1e-5)

    for prompt in ["the cat", "李明"] + [""] * (kind == "lines"):
        inputs = theirs(prompt, return_tensors="pt")
        room = CONTEXT - inputs.input_ids.shape[1]
        greedy = ("--prompt", prompt, "--temperature", 0, "-n", 1, "--max-tokens", room, "--json")
        expected = command("sample", run.path, *greedy).json["samples"][0]["text"]
        assert theirs.decode(model.generate(**inputs)[0], skip_special_tokens=kind == "lines") == expected


@pytest.mark.parametrize(
    ("model", "values", "obstacle"),
    [
        ("bigram", {}, 'model.type = "bigram"'),
        ("mlp", {}, 'model.type = "mlp"'),
        ("gpt", {"model.style": "gpt2", "model.qk_norm": True}, "model.qk_norm = true"),
    ],
)
def test_other_models_keep_our_names_and_say_why(model, values, obstacle):
    run = train(tiny(model, values))
    Path("words.txt").unlink()
    assert obstacle in command("export", run.path, "--to", "out").out
    ours = LoadedRun(run).sampler
    torch.testing.assert_close(load_file("out/model.safetensors"), ours.model.state_dict(), atol=0, rtol=0)
    assert json.loads(Path("out/config.json").read_text())["model"]["type"] == model
    ids = tokenizers.Tokenizer.from_file("out/tokenizer.json").encode("bake").ids
    assert ids == ours.prompt_tokens("bake")[0].tolist()


def test_a_fine_tuned_export_is_enough_to_predict():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    words = Path(tiny().data.source).read_text().split()
    Path("rows.csv").write_text("text,label\n" + "".join(f"{word},{'a' in word}\n" for word in words))
    table = {"data.source": str(Path("rows.csv").resolve()), "data.kind": "labelled"}
    columns = {"data.text_columns": ["text"], "data.label_column": "label"}
    run = train(tiny("gpt", table | columns | {"finetune.base": "none", "model.style": "gpt2"}))
    assert command("export", run.path, "--to", "out").status == 0

    inputs = AutoTokenizer.from_pretrained("out")("bake<extract>", return_tensors="pt")
    state = AutoModelForCausalLM.from_pretrained("out").base_model(**inputs).last_hidden_state[0, -1]
    head, classes = (
        load_file("out/head.safetensors"),
        json.loads(Path("out/task.json").read_text())["classes"],
    )
    probabilities = (head["head.linear.weight"] @ state + head["head.linear.bias"]).softmax(0).tolist()
    expected = command("predict", run.path, "bake", "--json").json["probabilities"]
    assert dict(zip(classes, probabilities, strict=True)) == pytest.approx(expected, abs=1e-5)


def test_the_best_checkpoint_can_be_chosen():
    run = train(tiny(lr=20.0, clip=1.0))
    best = read_checkpoint(run.checkpoint_file("best"))
    result = command("export", run.path, "--to", "out", "--checkpoint", "best", "--json").json
    assert result["step"] == best.header.status.step != run.status().step
    exported = load_file("out/model.safetensors")
    assert torch.equal(exported["embedding.weight"], best.weights["model.embedding.weight"])


def test_only_a_new_or_empty_folder_is_written_to():
    run = train(tiny())
    Path("empty").mkdir()
    Path("a-file").touch()
    assert command("export", run.path, "--to", "empty").status == 0
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for taken in ("empty", run.path, "a-file"):
        assert "not an empty folder" in command("export", run.path, "--to", taken).refusal
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_failed_export_leaves_nothing(monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("engine.export.folder.write_csv", full_disk)
    assert "No space" in command("export", train(tiny()).path, "--to", "out").refusal
    assert not Path("out").exists()
