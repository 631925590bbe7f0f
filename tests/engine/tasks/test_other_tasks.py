"""The seam holds for tasks that we do not have yet: distillation, DPO and GRPO, each in its plainest form."""

import sys
from dataclasses import dataclass
from types import ModuleType

import pytest
import torch
from torch.nn import functional as F

from engine.config.tasks import TASKS
from engine.experiment.loaded import LoadedRun
from engine.job import finish
from engine.models.base import evaluating
from engine.runs.checkpoint import read_checkpoint, read_header
from engine.runs.choice import choose_checkpoint
from engine.runs.history import RunHistory
from engine.runs.status import Headline
from engine.tasks.base import Frozen, Task
from engine.tasks.next_token import NextToken
from tests.helpers import assert_same_run, command, resume, tiny, train


def log_probability(model, tokens):
    """Of each row, after its first token."""
    return -F.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:], reduction="none").sum(1)


class Distillation(NextToken):
    series = ("loss", "kl")

    def __init__(self, plan, model, dataset):
        super().__init__(plan, model, dataset)
        self.teacher = Frozen(model)

    def forward(self, batch):
        logits, targets = self.predictions(batch)
        taught = self.teacher(batch.inputs, *batch.packing).flatten(0, -2).log_softmax(-1)
        kl = F.kl_div(logits.log_softmax(-1), taught, reduction="batchmean", log_target=True)
        return torch.stack([F.cross_entropy(logits, targets) + kl, kl])


@dataclass
class Rows:
    tokens: torch.Tensor
    count: int


class WithoutLikelihood(NextToken):
    """What follows reports no next-token loss at all."""

    has_few_shapes = False
    baselines, guessing_loss = Task.baselines, Task.guessing_loss

    def generator(self, step):
        return torch.Generator().manual_seed(self.config.seed * 10**6 + step)

    def score(self, split, limit=None):
        yield from ()
        with evaluating(self):
            return {self.headline.metric: float(self(self.get_batch(0, 64, slice(0, 64)))[1])}


class Preferences(WithoutLikelihood):
    """Of two rows of tokens, the sorted one is preferred."""

    headline = Headline(metric="accuracy", higher_is_better=True)
    series = ("loss", "accuracy")

    def __init__(self, plan, model, dataset):
        super().__init__(plan, model, dataset)
        self.reference = Frozen(model)

    def get_batch(self, step, batch_size, part):
        rejected = torch.randint(len(self.tokenizer), (batch_size, 6), generator=self.generator(step))[part]
        return Rows(torch.cat([rejected.sort(1).values, rejected]), len(rejected))

    def forward(self, batch):
        ratios = log_probability(self.model, batch.tokens) - log_probability(self.reference, batch.tokens)
        chosen, rejected = ratios.chunk(2)
        return torch.stack([-F.logsigmoid(chosen - rejected).mean(), (chosen > rejected).float().mean()])


class Rewards(WithoutLikelihood):
    """The model writes its own batch, and is rewarded for each "a" in it."""

    headline = Headline(metric="reward", higher_is_better=True)
    series = ("loss", "reward")

    def get_batch(self, step, batch_size, part):
        tokens, generator = torch.full((batch_size, 1), self.tokenizer.start), self.generator(step)
        with evaluating(self.model):
            for _ in range(5):
                odds = self.model.next_logits(tokens, self.tokenizer.start).softmax(-1).nan_to_num(1.0)
                tokens = torch.cat([tokens, odds.multinomial(1, generator=generator)], 1)
        return Rows(tokens[part], len(tokens[part]))

    def forward(self, batch):
        assert self.model.training == self.training
        rewards = (batch.tokens == int(self.tokenizer.encode("a")[0])).float().mean(1)
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
        return torch.stack([-(advantages * log_probability(self.model, batch.tokens)).mean(), rewards.mean()])


@pytest.fixture
def learning(monkeypatch):
    def config_for(task, **train):
        module = ModuleType("engine.tasks.tried")
        module.Tried = task
        monkeypatch.setitem(sys.modules, module.__name__, module)
        monkeypatch.delitem(TASKS, "next_token.NextToken", raising=False)
        monkeypatch.setitem(TASKS, "tried.Tried", {"train.objective": ("likelihood",)})
        return tiny("gpt", **{"steps": 30, "batch_size": 16, "eval_every": 5} | train)

    return config_for


@pytest.mark.parametrize("task", [Distillation, Preferences, Rewards])
def test_it_learns_and_resumes_bit_for_bit(task, learning):
    config = learning(task)
    run = train(config)
    assert_same_run(resume(train(config, until=12)), run)
    history = RunHistory(run)
    scores = [task.headline.as_loss(score) for _, score in history.scores(task.headline.key)]
    assert history.columns == ("lr", *task.series) and min(scores) < scores[0] - 0.1
    assert read_header(run.checkpoint_file("best")).status.step == 5 * scores.index(min(scores))
    assert command("eval", run.path, "--checkpoint", "latest", "--json").json[task.headline.metric] == (
        pytest.approx(run.status().metrics[task.headline.key])
    )


def test_a_frozen_model_never_learns_and_is_no_part_of_the_count(learning):
    config = learning(Distillation)
    first, last = (read_checkpoint(train(config, until).checkpoint_file()) for until in (0, 30))
    teacher = last.weights_under("teacher.model.")
    torch.testing.assert_close(teacher, first.weights_under("model."), atol=0, rtol=0)
    assert last.header.status.parameters == sum(weight.numel() for weight in teacher.values())
    assert not finish(LoadedRun(train(config)).task()).train().teacher.model.training


def test_an_earlier_checkpoint_is_chosen_by_the_headline(learning):
    class Peaking(Rewards):
        def score(self, split, limit=None):
            yield from ()
            return {"reward": next(rewards, 0.2)}

    rewards = iter([0.1, 0.9, 0.5])
    which, notice = choose_checkpoint(train(learning(Peaking)), "auto")
    assert which == "best" and "step 5" in notice.text and "0.90, against 0.20" in notice.text


def test_a_headline_that_is_no_number_is_a_divergence(learning):
    class Breaking(Rewards):
        def score(self, split, limit=None):
            yield from ()
            return {"reward": next(rewards, 0.2)}

    rewards = iter([0.1, 0.2, float("nan")])
    status = train(learning(Breaking)).status()
    assert (status.status, status.diverged_at) == ("diverged", 10)
