from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from engine.data.labelled import Row
from engine.data.tokens.characters import CharTokenizer
from engine.data.tokens.marked import MarkedTokenizer
from engine.errors import UserError
from engine.job import finish
from engine.tasks.labels.scheme import LabelScheme, label_metrics
from engine.tasks.labels.sequences import encode_row
from engine.training.loop import Trainer
from tests.engine.finetune.tables import SHAPES, built, labelled
from tests.helpers import assert_same_run, resume, train

LETTERS = MarkedTokenizer(CharTokenizer("abc", bounded=True))
# Unlike the modern style's, its blocks do something from the start.
UNTIED = {"model.style": "gpt2", "model.tie_output": False}


def spelled(row: Row, shape: str, context: int = 32) -> list[str]:
    return ["".join(map(LETTERS.label, ids)) for ids in encode_row(row, shape, LETTERS, context).sequences]


def test_the_four_shapes_are_the_papers():
    pair = Row(("ab", "c"), (), "")
    assert spelled(Row(("ab",), (), ""), "classify") == ["<start>ab<extract>"]
    assert spelled(pair, "entail") == ["<start>ab<delimiter>c<extract>"]
    assert spelled(pair, "similarity") == ["<start>ab<delimiter>c<extract>", "<start>c<delimiter>ab<extract>"]
    assert spelled(Row(("abc",), ("b", "c"), ""), "choice", context=6) == [
        "<start>bc<delimiter>b<extract>",
        "<start>bc<delimiter>c<extract>",
    ]


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(
    st.sampled_from(SHAPES), st.lists(st.text("abc", max_size=14), min_size=3, max_size=3), st.integers(5, 20)
)
def test_truncation_is_counted_and_keeps_the_marks(shape, texts, context):
    a, b, c = texts
    row = {"classify": Row((a,), (), ""), "choice": Row((a,), (b, c), "")}.get(shape, Row((a, b), (), ""))
    encoded, whole = (encode_row(row, shape, LETTERS, size) for size in (context, 100))
    assert encoded.truncated == (encoded.sequences != whole.sequences)
    for ids in encoded.sequences:
        assert len(ids) <= context
        assert (ids[0], ids[-1]) == (LETTERS.start, LETTERS.extract)
        assert ids.count(LETTERS.delimiter) == (shape != "classify")
    if shape == "similarity":
        assert encode_row(Row((b, a), (), ""), shape, LETTERS, context).sequences == encoded.sequences[::-1]


@pytest.mark.parametrize(
    ("freeze", "lm_weight", "moving"),
    [
        ("none", 0.5, {"embedding", "position", "blocks", "norm", "output"}),
        ("none", 0.0, {"embedding", "position", "blocks", "norm"}),
        ("blocks", 0.5, {"embedding", "position", "norm", "output"}),
        ("blocks", 0.0, {"embedding", "position", "norm"}),
        ("all", 0.5, set()),
    ],
)
def test_freeze_and_lambda_change_exactly_the_weights_they_should(freeze, lm_weight, moving):
    chosen = {"finetune.freeze": freeze, "finetune.lm_weight": lm_weight}
    task = built(labelled(values=UNTIED | chosen, weight_decay=0.1))
    before = {name: weight.clone() for name, weight in task.state_dict().items()}
    Trainer(task).take_steps([0.01] * 3)
    moved = {name for name, weight in task.state_dict().items() if not torch.equal(weight, before[name])}
    assert moved == {name for name in before if name.startswith("head.") or name.split(".")[1] in moving}


def test_the_gradient_is_that_of_l2_plus_lambda_times_l1():
    def gradient(lm_weight):
        task = built(labelled(values={"model.style": "gpt1", "finetune.lm_weight": lm_weight}))
        total, task_loss, lm_loss = Trainer(task).forward_backward.gradient(0, task.config.train)
        assert total == pytest.approx(task_loss + lm_weight * lm_loss)
        return task.head.linear.weight.grad, task.model.embedding.weight.grad

    (head, none), (same_head, half), (_, whole) = map(gradient, (0.0, 0.5, 1.0))
    assert torch.equal(head, same_head)
    assert not torch.allclose(none, whole)
    torch.testing.assert_close(half, (none + whole) / 2)


@pytest.mark.parametrize("style", ["gpt1", "modern"])
@pytest.mark.parametrize("shape", SHAPES)
def test_padding_and_packing_change_no_prediction_and_no_loss(shape, style):
    task = built(labelled(shape, {"model.style": style, "model.block_init": "normal"}))
    with torch.no_grad():
        for weight in task.parameters():
            weight.add_(0.3 * torch.randn_like(weight))
    reading = finish(task.read("val"))
    lm_losses = []
    for row, outputs in zip(task.rows["val"], reading.outputs, strict=True):
        sequences = [torch.tensor([ids]) for ids in encode_row(row, shape, task.tokenizer, 16).sequences]
        features = torch.stack([task.model.states(ids)[0, -1] for ids in sequences])
        torch.testing.assert_close(task.head(features[None])[0], outputs, atol=1e-4, rtol=0)
        lm_losses += [F.cross_entropy(task.model(i)[0, :-1], i[0, 1:], reduction="none") for i in sequences]
    assert reading.lm_loss == pytest.approx(torch.cat(lm_losses).mean().item(), abs=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_learns(shape):
    status = train(
        labelled(shape, {"model.embedding_dim": 16}, steps=60, eval_every=60, batch_size=16)
    ).status()
    assert status.series == ("loss", "task_loss", "lm_loss")
    assert status.metrics["val_pearson" if shape == "similarity" else "val_accuracy"] > 0.9
    assert status.baselines.get("majority_accuracy", 0) < 0.9


@pytest.mark.parametrize("freeze", ["none", "all"])
def test_resume_is_exact(freeze):
    config = labelled("entail", {"finetune.freeze": freeze, "model.style": "gpt1", "data.limit": 20})
    assert_same_run(resume(train(config, until=7)), train(config))


def test_a_frozen_model_reads_each_batch_once():
    task = built(labelled(values={"finetune.freeze": "all", "data.limit": 24}))
    passes = []
    task.model.embedding.register_forward_hook(lambda *_: passes.append(1))
    Trainer(task).take_steps([0.01] * 12)
    assert len(passes) == 3


def test_epochs_are_recorded_as_steps_and_give_way_to_steps():
    config = labelled(values={"data.limit": 20}, epochs=3.0)
    recorded = train(config).config().train
    assert (recorded.steps, recorded.epochs) == (8, None)
    assert built(config.with_values({"train.steps": 5})).config.train.steps == 5


def test_a_large_lambda_is_no_divergence():
    assert train(labelled(values={"finetune.lm_weight": 500.0}, steps=2)).status().status == "finished"


def test_metrics_match_their_definitions():
    outputs, truth = np.eye(3, dtype=np.float32)[[0, 0, 1, 1]], np.float32([0, 1, 1, 1])
    scores = label_metrics(LabelScheme(shape="classify", classes=("a", "b", "unused")), outputs, truth)
    assert scores == pytest.approx({"accuracy": 0.75, "f1": (2 / 3 + 4 / 5) / 2})
    graded, values = LabelScheme(shape="similarity"), np.float32([1, 4, 2, 8])
    assert label_metrics(graded, values[:, None], truth)["pearson"] == pytest.approx(
        np.corrcoef(values, truth)[0, 1]
    )
    assert label_metrics(graded, np.ones((4, 1), np.float32), truth) == {"pearson": 0.0}


def relabelled(labels):
    rows = (f"a{n},b,p,q,{label}" for n, label in enumerate(labels * 10))
    Path("table.csv").write_text("\n".join(["a,b,x,y,label", *rows]))
    return {"data.label_column": "label"}


@pytest.mark.parametrize("labels", [["1", "2"], ["0", "1"], ["A", "B"], ["x", "y"], ["p", "q"]])
def test_the_right_choice_may_be_named_in_several_ways(labels):
    task = built(labelled("choice", relabelled(labels)))
    rows = task.rows["train"]
    assert task.scheme.targets(rows) == [labels.index(row.label) for row in rows]


@pytest.mark.parametrize(
    ("shape", "labels", "classes"),
    [
        ("classify", ["10", "9", "1"], ("1", "9", "10")),
        ("classify", ["0.5", "1", "2"], ()),
        ("similarity", ["0", "1"], ("0", "1")),
        ("similarity", ["1", "2", "3"], ()),
    ],
)
def test_labels_are_classes_or_a_score(shape, labels, classes):
    assert built(labelled(shape, relabelled(labels))).scheme.classes == classes


@pytest.mark.parametrize(
    ("shape", "labels", "values", "message"),
    [
        ("classify", ["same"], {}, "Every row has the label 'same'"),
        ("classify", ["1", "x"], {"finetune.labels": "score"}, "'x' is not a number"),
        ("similarity", [*map(str, range(20)), "high"], {}, "'high' is not a number"),
        ("entail", ["1", "2"], {"data.text_columns": ["a"]}, "needs two data.text_columns"),
        ("choice", ["1", "3"], {}, "'3' on line .* names none of the 2 choices"),
        ("choice", ["1", "2"], {"data.choice_columns": None}, "two or more data.choice_columns"),
        ("classify", ["1", "2"], {"model.type": "mlp"}, 'such as model.type = "gpt"'),
        ("classify", ["1", "2"], {"model.block_size": 3}, "model.block_size"),
    ],
)
def test_a_table_that_does_not_fit_its_task_is_refused(shape, labels, values, message):
    with pytest.raises(UserError, match=message):
        built(labelled(shape, relabelled(labels) | values))
