"""Every preset and lesson loads, and takes a step without the network."""

import copy
import math
from pathlib import Path

import pytest

from engine.config import Config
from engine.config.exercises import solved
from engine.config.files import catalogue, load_config
from engine.course.lessons import load_lessons
from engine.data.generated import GENERATED
from engine.experiment.opening import build_task
from engine.job import finish
from engine.training.loop import Trainer
from engine.user_code.consent import trusting
from presets import preset_files
from tests.engine.finetune.llama import saved_llama
from tests.engine.finetune.tables import COLUMNS, write_table
from tests.engine.test_hub import saved
from tests.helpers import tiny, train, write_categories, write_words

FIXED_NAMES = {
    *("bigram", "mlp-classic", "mlp", "mlp-2d", "gpt-names", "gpt-text", "finetune-names", "gpt1-classify"),
    *("shakespeare-nanogpt", "shakespeare-quick", "shakespeare-best", "bengio-words"),
    *(
        "mlp-kaiming",
        "mlp-batchnorm",
        "mlp-deep",
        "wavenet-classic",
        "ngram",
        "bow",
        "wavenet",
        "rnn",
        "gru",
        "lstm",
    ),
}


def assert_it_steps(config: Config) -> None:
    """On a small batch, through two blocks at most.

    Data and bases that take time to get are replaced by small ones.
    """
    values = {"device": "cpu", "train.threads": 1, "train.batch_size": 2, "train.compile": False}
    if config.uses("model.layers") or config.finetune:
        values["model.layers"] = min(2, config.model.layers)
    if config.data.source in GENERATED:
        values["data.limit"] = 1000
    elif config.data.kind == "pairs":
        values |= {"data.source": str(write_categories())}
    elif config.data.kind != "labelled":
        values |= {"data.source": str(write_words(count=400)), "data.max_unknown": 1.0}
    else:
        values |= {"data.source": str(write_table()), **COLUMNS[config.finetune.task]}
    if config.finetune and config.finetune.base.startswith("hf:"):
        if config.model.style == "llama":
            saved_llama(context=config.model.block_size)
        else:
            saved(config.model.style, n_positions=config.model.block_size)
        values["finetune.base"] = str(Path("model").resolve())
    elif config.finetune and config.finetune.base != "none":
        assert config.finetune.base in preset_files()
        base = train(tiny("gpt", {"model.block_size": config.finetune.context or 16}), until=0)
        values["finetune.base"] = str(base.path)
    task = finish(build_task(config.with_values(values)))
    before = copy.deepcopy(task.state_dict())
    loss = float(Trainer(task).take_steps([config.train.lr])[0, 0])
    assert math.isfinite(loss)
    assert any(not weight.equal(before[name]) for name, weight in task.state_dict().items())


def test_the_fixed_names_are_there_and_described():
    assert {preset.name for preset in catalogue() if preset.description} >= FIXED_NAMES


@pytest.mark.parametrize("name", preset_files())
def test_a_preset_steps(name):
    assert_it_steps(load_config(name))


@pytest.mark.parametrize("lesson", load_lessons(), ids=lambda lesson: lesson.name)
def test_a_lesson_and_its_variants_step(lesson):
    code = {"model.code": solved(lesson.exercise)} if lesson.exercise else {}
    for settings in [values for _, values in lesson.variants] or [code]:
        with trusting():
            assert_it_steps(lesson.config().with_values(settings))
