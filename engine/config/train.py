"""The [train], [mixture] and [probe] sections, and the learning-rate schedule."""

import math
from functools import partial
from typing import Literal, Self

from pydantic import model_validator

from engine.config.families import BY_GRADIENT
from engine.config.fields import Section, setting
from engine.config.tasks import OBJECTIVES

ADAM = BY_GRADIENT | {"train.optimizer": ("adamw", "muon")}  # These are conditions for `only=`.
MUON = BY_GRADIENT | {"train.optimizer": ("muon",)}
DECAYING = BY_GRADIENT | {"train.schedule": ("step", "linear", "cosine")}
# These declare a setting that can change at any step, on resuming, or never. Count-based models use none.
live = partial(setting, when="live", only=BY_GRADIENT)
on_resume = partial(setting, when="resume", only=BY_GRADIENT)
fixed = partial(setting, when="new", only=BY_GRADIENT)
MIXABLE = BY_GRADIENT | {"data.kind": ("lines", "text")}
MIXED = MIXABLE | {"mixture.type": ("ngram",)}


class TrainSettings(Section):
    objective: Literal[OBJECTIVES] = fixed(  # type: ignore[valid-type]
        "likelihood",
        "What training optimises. likelihood: the probability of the data's own tokens or labels.",
    )
    lr: float = live(0.1, "The learning rate: how far each step moves.", basic=True, gt=0)
    steps: int = live(10_000, "The number of training steps, of one batch each.", basic=True, ge=1, le=10**12)
    minutes: float | None = fixed(
        None, "Train for about this many minutes. It is converted to steps at the start.", gt=0, le=1e6
    )
    epochs: float | None = fixed(
        None, "Train for this many passes over the data. The result is recorded as steps.", gt=0, le=1e6
    )
    batch_size: int = live(32, "Examples per step: windows, or whole sequences.", basic=True, ge=1, le=10**9)
    optimizer: Literal["sgd", "adamw", "muon"] = fixed(
        "sgd", "sgd follows the gradient. adamw rescales it per weight, and muon per matrix.", basic=True
    )
    schedule: Literal["constant", "step", "linear", "cosine"] = live(
        "constant", "How the learning rate decays during the run."
    )
    decay_start: float | None = live(
        None,
        "When decay starts, as a fraction of the run. Unset: 0.5 for schedule step, else after warm-up.",
        only=DECAYING,
        ge=0,
        le=1,
    )
    final_lr_ratio: float = live(0.1, "Final learning rate, as a share of lr.", only=DECAYING, ge=0, le=1)
    warmup_steps: int = live(0, "The steps over which the learning rate rises to lr.", ge=0)
    weight_decay: float = live(0.0, "Weight decay pulls the weight matrices towards zero.", ge=0)
    clip: float = live(0.0, "Gradient clipping: the largest gradient norm. 0 turns it off.", ge=0)
    label_smoothing: float = fixed(
        0.0,
        "The fraction of each target that is spread over all tokens. Reported losses are not smoothed.",
        only=BY_GRADIENT | {"data.kind": ("lines", "text", "pairs")},
        ge=0,
        lt=1,
    )
    short_steps: int = fixed(
        0,
        "For this many steps, but at most 80% of the run, cut each sequence in four, which is faster. The "
        "context must be a multiple of four.",
        only=BY_GRADIENT | {"data.kind": ("text",)},
        ge=0,
    )
    beta1: float = live(0.9, "The decay rate of the mean gradient (momentum).", only=ADAM, ge=0, lt=1)
    beta2: float = live(0.99, "The decay rate of the mean squared gradient.", only=ADAM, ge=0, lt=1)
    adam_lr_ratio: float = live(
        0.3, "The learning rate of the output layer, norms and biases, as a fraction of lr.", only=MUON, gt=0
    )
    embedding_lr_ratio: float = live(3.0, "Embedding learning rate, as a multiple of lr.", only=MUON, gt=0)
    order: Literal["random", "epochs"] = fixed(
        "random", "random: sample with replacement. epochs: see everything once, then reshuffle."
    )
    eval_every: int | None = live(None, "Steps between validations. Unset: 20 validations a run.", ge=1)
    score_train: bool = live(False, "Also evaluate on some training data, to chart its accuracy.")
    accumulate: int = live(1, "Gradient accumulation: micro-batches per step, to save memory.", ge=1)
    checkpoint_seconds: float | None = on_resume(
        None, "Seconds between checkpoints. Unset: 20, or 50 times as long as a save takes, up to 600.", ge=0
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = on_resume(
        "auto", "The number format. auto: larger models use bf16, or else fp16, where supported."
    )
    threads: int | None = on_resume(
        None, "CPU threads, at most one per CPU. Unset: chosen by model size.", ge=1, le=1024
    )
    compile: bool = on_resume(False, "Use torch.compile. It is slow to start, and needs a C++ compiler.")

    @property
    def decay_step(self) -> int:
        """The step at which the learning rate starts to decay."""
        default = 0.5 if self.schedule == "step" else 0.0
        share = default if self.decay_start is None else self.decay_start
        return max(self.warmup_steps, math.ceil(share * self.steps))


class ProbeSettings(Section):
    overfit_examples: int = on_resume(32, "How many examples the overfit check memorises.", ge=1, le=4096)
    overfit_steps: int = on_resume(3000, "Steps before the overfit check gives up.", ge=1, le=10**6)
    lr_min: float = on_resume(1e-5, "The lr finder's lowest learning rate.", gt=0)
    lr_max: float = on_resume(10.0, "The lr finder's highest learning rate.", gt=0)
    lr_steps: int | None = on_resume(
        None,
        "How many learning rates the lr finder tries. Unset: chosen by run length and model size.",
        ge=20,
        le=10**5,
    )

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.lr_min >= self.lr_max:
            raise ValueError("probe.lr_min must be below probe.lr_max.")
        return self


def learning_rate(train: TrainSettings, step: int) -> float:
    """Return the learning rate once `step` steps are done. It is never zero during warm-up or a decay."""
    if step < train.warmup_steps:
        return train.lr * (step + 1) / (train.warmup_steps + 1)
    if train.schedule == "constant" or step < (start := train.decay_step):
        return train.lr
    progress = min(1.0, (step - start) / max(1, train.steps - start))
    if train.schedule == "step":
        remaining = 0.0
    elif train.schedule == "linear":
        remaining = 1 - progress
    else:
        remaining = (1 + math.cos(math.pi * progress)) / 2
    return train.lr * (train.final_lr_ratio + (1 - train.final_lr_ratio) * remaining)


def lr_share(train: TrainSettings, step: int) -> float:
    """Return the next step's learning rate as a fraction of `lr`, or the last nonzero one at the end."""
    # The rate is zero only after a "step" schedule has dropped to 0. Just before that, it was `lr`.
    return learning_rate(train, min(step, train.steps - 1)) / train.lr or 1.0


class MixtureSettings(Section):
    type: Literal["none", "ngram"] = setting(
        "none", "ngram: scoring and sampling mix the network with an n-gram table.", only=MIXABLE
    )
    share: float | None = setting(
        None, "The n-gram table's weight. Unset: fitted on the validation split.", only=MIXED, gt=0, lt=1
    )
    order: int = setting(4, "The table's n: its context length plus one.", only=MIXED, ge=1, le=256)
    discount: float = setting(0.8, "The table's Kneser-Ney discount.", only=MIXED, gt=0, le=1)
