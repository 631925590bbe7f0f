"""The data that is made by a rule, the verdict before grokking, and the power law."""

import pytest

from engine.config.files import load_config
from engine.data.loading import load_data
from engine.probes.verdict import judge
from engine.runs.history import RunHistory
from engine.sweeps.compare import fit_power_law
from tests.helpers import train

RULES = {
    "sorting": lambda prompt: "".join(sorted(prompt)),
    "addition": lambda prompt: f"{sum(map(int, prompt.split('+'))):03}"[::-1],
    "grokking": lambda prompt: str(sum(map(int, prompt.split())) % 59),
}


@pytest.mark.parametrize(
    ("preset", "problems"), [("sorting", 729), ("addition", 10_000), ("grokking", 59 * 30)]
)
def test_every_answer_is_right_and_no_validation_problem_is_trained_on(preset, problems):
    data = load_data(load_config(preset))
    learned, unseen = ({pair.prompt for pair in data.dialogues[split]} for split in ("train", "val"))
    assert len(learned | unseen) == problems and not learned & unseen and not data.notes
    pairs = [(pair.prompt, pair.answer) for part in data.dialogues.values() for pair in part]
    assert all(RULES[preset](prompt) == answer for prompt, answer in pairs)


def test_repeats_differ_in_length_and_none_is_on_both_sides():
    splits = load_data(load_config("induction")).splits
    assert all(item == 2 * item[: len(item) // 2] for item in splits["val"])
    assert len(set(map(len, splits["val"]))) > 8 and not set(splits["val"]) & set(splits["train"])


def test_a_model_that_may_yet_grok_is_not_told_to_stop():
    small = ["data.limit=60", "train.batch_size=60", "train.steps=150", "train.lr=0.03"]
    patient, plain = (
        RunHistory(train(load_config("grokking", [*small, *more]))) for more in ([], ["train.weight_decay=0"])
    )
    assert patient.scores("train_accuracy")[-1][1] > 0.95 and patient.scores("val_accuracy")[-1][1] < 0.3
    assert (judge(patient).name, judge(plain).name) == ("memorising", "overfitting")
    assert judge(patient).advice.startswith("Keep training")


def test_a_model_that_sorts_is_told_so():
    run = train(load_config("sorting", ["train.steps=120", "train.threads=1"]))
    assert run.status().metrics["val_accuracy"] >= 0.98 and judge(RunHistory(run)).name == "solved"


def test_a_power_law_is_recovered_from_three_sizes_or_more():
    points = [(size, 5 * size**-0.07) for size in (1e3, 3e4, 1e6)]
    law = fit_power_law(points)
    assert (law.scale, law.exponent, law.r_squared, law.loss(1e9)) == pytest.approx(
        (5, 0.07, 1, 5 * 1e9**-0.07)
    )
    assert fit_power_law(points[:2] * 2) is None
