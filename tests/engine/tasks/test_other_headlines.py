"""Sweeps, verdicts and lessons follow a headline metric that is not the loss."""

from pathlib import Path

import pytest

from engine.course.judging import judge_lesson, run_experiment
from engine.course.lessons import load_lesson
from engine.course.results import Evidence
from engine.errors import UserError
from engine.job import finish
from engine.probes.overfit import check_overfit
from engine.probes.verdict import judge
from engine.runs.history import RunHistory
from engine.sweeps import run as sweep_module
from engine.sweeps.compare import rows
from engine.sweeps.plan import VariantRuns, grid
from tests.engine.tasks.test_other_tasks import Rewards, learning  # noqa: F401
from tests.helpers import tiny, train, write_preset


@pytest.fixture
def config_for(learning, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sweep_module, "ALL_THREADS", 1)  # A worker process would not know the task.
    return learning


def scripted(scores, known=None):
    remaining = iter(scores)

    class Scripted(Rewards):
        def score(self, split, limit=None):
            yield from ()
            return {"reward": next(remaining, scores[-1])}

        def baselines(self):
            return known or {}

    return Scripted


def test_a_sweep_ranks_the_highest_reward_first(config_for):
    variants = grid(["train.lr=1e-6,0.01"])
    slow, fast = finish(sweep_module.sweep(config_for(Rewards), "rewards", variants, 2, Path("runs"))).rows
    assert (fast.rank, fast.comparison, fast.ranked_by, fast.headline) == (1, "best", "val_reward", "reward")
    assert fast.finished == 2 and fast.val_loss_mean is None and fast.headline_std is not None
    assert fast.headline_mean > slow.headline_mean and fast.train_headline_mean > slow.train_headline_mean
    assert slow.comparison.startswith(f"-{fast.headline_mean - slow.headline_mean:.3f}")


def test_the_overfit_check_does_not_judge_a_reward_by_cross_entropy(config_for):
    with pytest.raises(UserError, match="judged by reward"):
        finish(check_overfit(config_for(Rewards)))


def test_rows_with_different_headlines_are_not_ranked_together(config_for):
    runs = train(tiny("gpt", steps=2)), train(config_for(Rewards, steps=2))
    compared = rows([VariantRuns("", {}, (run,)) for run in runs])
    assert [(row.rank, row.comparison) for row in compared] == [(None, "another metric: not ranked")] * 2


@pytest.mark.parametrize(
    ("scores", "name", "words"),
    [
        ([0.1, 0.2, 0.3, 0.4, 0.5], "learning", "Validation reward is 0.5. It is still improving."),
        ([-5, -4, -3, -2, -1], "learning", "Validation reward is -1. It is still improving."),
        ([0.1, 0.5, 0.5, 0.5, 0.5], "plateau", "Validation reward is 0.5. It is flat."),
        ([0.1, 0.9, 0.7, 0.5, 0.3], "past-best", "past its best, 0.9 at step 5."),
        ([0.1, float("nan")], "diverged", "Training diverged at step 5."),
    ],
)
def test_a_verdict_speaks_of_the_reward(config_for, scores, name, words):
    verdict = judge(RunHistory(train(config_for(scripted(scores), steps=20))))
    assert verdict.name == name and words in verdict.sentence
    assert "loss" not in verdict.sentence + verdict.advice


@pytest.mark.parametrize(("guessing", "words"), [(0.2, ", better than"), (0.6, ", no better than")])
def test_a_verdict_compares_with_the_baselines(config_for, guessing, words):
    run = train(config_for(scripted([0.1, 0.3, 0.5], {"uniform": guessing}), steps=10))
    assert f"{words} guessing ({guessing})" in judge(RunHistory(run)).sentence


@pytest.mark.parametrize(("vary", "label"), [("[]", "reward"), ('["seed=1,2"]', "validation reward")])
def test_a_lessons_chart_shows_the_reward(config_for, vary, label):
    path = Path(write_preset(config_for(Rewards, steps=10)))
    table = f'\n[lesson]\ntitle = ""\nquestion = ""\ntext = ""\nlook_for = ""\nvary = {vary}\n'
    path.write_text(path.read_text("utf-8") + table, "utf-8")
    lesson = load_lesson(path)
    outcome = finish(run_experiment(lesson, lesson.config(), Path("runs")))
    [chart] = finish(judge_lesson(lesson, Evidence(lesson.config(), outcome))).charts
    assert chart.y_label == label and [bool(line.points) for line in chart.lines] == [True, True]
