"""Exports that run without torch."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from engine.config.families import FAMILIES
from engine.config.train import MixtureSettings
from engine.data.tokens.characters import CharTokenizer
from engine.export.onnx import write_onnx
from engine.models.mixture import Mixture, MixtureNGram
from engine.sampling.predict import Continuation
from tests.engine.finetune.tables import labelled
from tests.engine.models.own import USE_IT, preset, write_model
from tests.engine.models.test_conformance import CONTEXT, VOCABULARY, model_of, scrambled
from tests.helpers import command, tiny, train

onnxruntime = pytest.importorskip("onnxruntime", reason="it has no wheel for the newest Python")

ROOT = Path(__file__).parents[3]
FORMS = [
    *({"type": family} for family in FAMILIES),
    {"type": "mlp", "layers": 2, "norm": "batch", "direct": True},
    {"type": "gpt", "style": "modern", "ngram_embeddings": 3},
]


def printed_by_the_manual(capsys, prompt):
    [code] = re.findall(
        r"```python\n(import json\n.*?)```", (ROOT / "docs/sharing.md").read_text("utf-8"), re.S
    )
    exec(code.replace('"em", 1.0', f"{prompt!r}, 0"), {})
    return capsys.readouterr().out


@pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form.values())))
def test_the_logits_are_those_of_sampling_also_beyond_the_context(form):
    assert_same_logits(model_of(form))


@pytest.mark.parametrize("family", ["mlp", "gpt"])
def test_a_mixture_is_exported_with_its_counts(family):
    counts = MixtureNGram(MixtureSettings(order=4, share=0.3), VOCABULARY)
    assert_same_logits(Mixture(model_of(family), scrambled(counts), padding=0))


def assert_same_logits(model):
    tokens = torch.randint(VOCABULARY, (1, 3 * CONTEXT))
    write_onnx(model, CharTokenizer("abcdefghijklm", bounded=True), Path("model.onnx"))
    session, continuation = onnxruntime.InferenceSession("model.onnx"), Continuation(model, tokens[:, :1], 0)
    for length in range(1, tokens.shape[1]):
        [logits] = session.run(None, {"tokens": tokens[0, :length].numpy()})
        np.testing.assert_allclose(logits, continuation.logits()[0].detach(), atol=1e-4)
        continuation.append(tokens[:, length])


def test_the_manuals_program_writes_what_sample_does(capsys):
    write_model()
    assert command("run", preset(steps=60), *USE_IT, "--out", "run").status == 0
    result = command("export", "run", "--to", "generator", "--format", "onnx", "--json")
    assert {"model.onnx", "vocabulary.json", "tokenizer.json"} <= set(result.json["files"])
    greedy = command("sample", "run", "--prompt", "ba", "--temperature", 0, "-n", 1).out
    assert printed_by_the_manual(capsys, "ba") == greedy
    written = Path("generator/model.onnx").read_bytes()
    assert not [folder for folder in (ROOT, Path.cwd(), "site-packages") if str(folder).encode() in written]


def test_a_dot_in_the_data_is_not_the_end_of_an_item():
    Path("towns.txt").write_text("\n".join(f"St. {letter}" for letter in "ABCDEFGHIJKLMNOPQRST"))
    run = train(tiny(values={"data.source": str(Path("towns.txt").resolve())}))
    command("export", run.path, "--to", "out", "--format", "onnx")
    vocabulary = json.loads(Path("out/vocabulary.json").read_bytes())
    assert vocabulary["tokens"].count(".") == 1 and vocabulary["tokens"][vocabulary["end"]] == ""


def test_code_that_cannot_be_exported_is_named_and_nothing_is_left():
    write_model("return self.output(x)", "return self.output(x if tokens.sum() >= 0 else -x)")
    assert command("run", preset(steps=1), *USE_IT, "--out", "run").status == 0
    refusal = command("export", "run", "--to", "out", "--format", "onnx").refusal
    assert "cannot write this model as ONNX" in refusal and not Path("out").exists()


def test_a_classifier_is_refused():
    run = train(labelled("classify", steps=1))
    assert "write text" in command("export", run.path, "--to", "out", "--format", "onnx").refusal
