"""Every preset and lesson loads, and takes a step without the network."""

import math
from pathlib import Path

import pytest

from engine.config import Config
from engine.config.catalogue import catalogue
from engine.config.files import load_config
from engine.lessons import load_lessons
from engine.training.session import finish
from engine.training.setup import build_objective
from engine.training.trainer import Trainer
from presets import preset_files
from tests.helpers import tiny, train, write_words

FIXED_NAMES = {
    *("bigram", "mlp-classic", "mlp", "mlp-2d", "gpt-names", "gpt-text", "finetune-names", "gpt1-classify"),
    *("shakespeare-nanogpt", "shakespeare-quick", "shakespeare-best", "bengio-words"),
}


def first_loss(config: Config) -> float:
    """Of one step on a small batch, through two blocks at most.

    Data and bases that take time to get are replaced by small ones.
    """
    values = {"device": "cpu", "train.threads": 1, "train.batch_size": 2, "train.compile": False}
    values["model.layers"] = min(2, config.model.layers)
    if config.data.kind != "labelled":
        values |= {"data.source": str(write_words(count=400)), "data.max_unknown": 1.0}
    else:
        words = write_words().read_text().split()
        Path("table.csv").write_text("".join(f"{word},{'ab'[word < 'm']}\n" for word in words))
        values |= {"data.source": "table.csv", "data.text_columns": [1], "data.label_column": 2}
    if config.finetune and config.finetune.base != "none":
        assert config.finetune.base in preset_files()
        base = train(tiny("gpt", {"model.block_size": config.finetune.context or 16}), until=0)
        values["finetune.base"] = str(base.path)
    objective = finish(build_objective(config.with_values(values)))
    return float(Trainer(objective).advance([config.train.lr])[0, 0])


def from_the_hub(config: Config) -> bool:
    return bool(config.finetune and config.finetune.base.startswith("hf:"))


def test_the_fixed_names_are_there_and_described():
    assert {preset.name for preset in catalogue() if preset.description} >= FIXED_NAMES


@pytest.mark.parametrize("name", preset_files())
def test_a_preset_steps(name):
    config = load_config(name)
    assert from_the_hub(config) or math.isfinite(first_loss(config))


@pytest.mark.parametrize("lesson", load_lessons(), ids=lambda lesson: lesson.name)
def test_a_lesson_and_its_variants_step(lesson):
    for settings in [values for _, values in lesson.variants] or [{}]:
        config = lesson.config().with_values(settings)
        assert from_the_hub(config) or math.isfinite(first_loss(config))
