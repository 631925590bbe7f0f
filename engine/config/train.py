"""The [train], [mixture] and [probe] sections, and the learning-rate schedule."""

import math
from functools import partial
from typing import Literal, Self

from pydantic import model_validator

from engine.config.families import BY_GRADIENT
from engine.config.fields import Section, setting
from engine.config.tasks import OBJECTIVES

ADAM = BY_GRADIENT | {"train.optimizer": ("adamw", "muon")}
MUON = BY_GRADIENT | {"train.optimizer": ("muon",)}
DECAYING = BY_GRADIENT | {"train.schedule": ("step", "linear", "cosine")}
# By when a setting can change. None of them applies to a model that only counts.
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
    lr: float = live(0.1, "Learning rate: how far each step moves.", leads=True, gt=0)
    steps: int = live(10_000, "How many batches to learn from.", leads=True, ge=1, le=10**12)
    minutes: float | None = fixed(
        None, "Train for about this long; measured once, then recorded as steps.", gt=0, le=1e6
    )
    epochs: float | None = fixed(
        None, "Train for this many passes over the data; recorded as steps.", gt=0, le=1e6
    )
    batch_size: int = live(32, "Examples per step: windows, or whole sequences.", leads=True, ge=1, le=10**9)
    optimizer: Literal["sgd", "adamw", "muon"] = fixed(
        "sgd", "sgd follows the gradient; adamw scales it per weight; muon, per matrix.", leads=True
    )
    schedule: Literal["constant", "step", "linear", "cosine"] = live(
        "constant", "How the rate falls as the run goes on."
    )
    decay_start: float | None = live(
        None,
        "Share of the run before the rate falls. Unset: half for step, else right after warm-up.",
        only=DECAYING,
        ge=0,
        le=1,
    )
    final_lr_ratio: float = live(0.1, "The last rate, as a share of lr.", only=DECAYING, ge=0, le=1)
    warmup_steps: int = live(0, "Steps over which the rate rises to lr.", ge=0)
    weight_decay: float = live(0.0, "Pulls matrices towards zero.", ge=0)
    clip: float = live(0.0, "Largest gradient norm; 0 for no limit.", ge=0)
    label_smoothing: float = fixed(
        0.0,
        "Share of each target that is spread over all tokens. Losses are reported without it.",
        only=BY_GRADIENT | {"data.kind": ("lines", "text", "pairs")},
        ge=0,
        lt=1,
    )
    short_steps: int = fixed(
        0,
        "For this many steps, up to 80% of a run, a context that divides by four is cut in four: quicker.",
        only=BY_GRADIENT | {"data.kind": ("text",)},
        ge=0,
    )
    beta1: float = live(0.9, "Memory of past gradients (momentum).", only=ADAM, ge=0, lt=1)
    beta2: float = live(0.99, "Memory of past gradient sizes.", only=ADAM, ge=0, lt=1)
    adam_lr_ratio: float = live(
        0.3, "Rate of the output layer, norms and biases, as a share of lr.", only=MUON, gt=0
    )
    embedding_lr_ratio: float = live(3.0, "Rate of the embeddings, as a share of lr.", only=MUON, gt=0)
    order: Literal["random", "epochs"] = fixed(
        "random", "random: draw with replacement. epochs: see everything once, then reshuffle."
    )
    eval_every: int | None = live(None, "Steps between validation scores. Unset: 20 a run.", ge=1)
    score_train: bool = live(False, "Score a sample of train each time too, to chart its accuracy.")
    accumulate: int = live(1, "Work through each batch in this many parts, to save memory.", ge=1)
    checkpoint_seconds: float | None = on_resume(
        None, "Time between saves. Unset: 20, or for a large model 50 times a save's time, up to 600.", ge=0
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = on_resume(
        "auto", "auto: for larger models bf16, or else fp16, where the hardware has it."
    )
    threads: int | None = on_resume(
        None, "CPU threads, at most one a CPU. Unset: chosen by the model's size.", ge=1, le=1024
    )
    compile: bool = on_resume(False, "Use torch.compile: slow to start, and needs a C++ compiler.")

    @property
    def decay_step(self) -> int:
        """How many steps are done when the rate starts to fall."""
        default = 0.5 if self.schedule == "step" else 0.0
        share = default if self.decay_start is None else self.decay_start
        return max(self.warmup_steps, math.ceil(share * self.steps))


class ProbeSettings(Section):
    overfit_examples: int = on_resume(32, "Examples that the overfit check memorises.", ge=1, le=4096)
    overfit_steps: int = on_resume(3000, "Steps before the overfit check gives up.", ge=1, le=10**6)
    lr_min: float = on_resume(1e-5, "The lr finder's lowest rate.", gt=0)
    lr_max: float = on_resume(10.0, "The lr finder's highest rate.", gt=0)
    lr_steps: int | None = on_resume(
        None,
        "Rates that the lr finder tries. Unset: by the run's length and the model's size.",
        ge=20,
        le=10**5,
    )

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.lr_min >= self.lr_max:
            raise ValueError("probe.lr_min must be below probe.lr_max.")
        return self


def learning_rate(train: TrainSettings, step: int) -> float:
    """The rate of the step taken once `step` steps are done. It is never zero during warm-up or a decay."""
    if step < train.warmup_steps:
        return train.lr * (step + 1) / (train.warmup_steps + 1)
    if train.schedule == "constant" or step < (start := train.decay_step):
        return train.lr
    progress = min(1.0, (step - start) / max(1, train.steps - start))
    if train.schedule == "step":
        left = 0.0
    elif train.schedule == "linear":
        left = 1 - progress
    else:
        left = (1 + math.cos(math.pi * progress)) / 2
    return train.lr * (train.final_lr_ratio + (1 - train.final_lr_ratio) * left)


def lr_share(train: TrainSettings, step: int) -> float:
    """The coming step's rate over `lr`; where none is coming, that of the last one that moved the weights."""
    # Only a step down to zero reaches zero within the run, and it comes straight from `lr`.
    return learning_rate(train, min(step, train.steps - 1)) / train.lr or 1.0


class MixtureSettings(Section):
    type: Literal["none", "ngram"] = setting(
        "none", "ngram: scoring and sampling blend the network with a table of counts.", only=MIXABLE
    )
    share: float | None = setting(
        None, "The table's share of each prediction. Unset: fitted on validation.", only=MIXED, gt=0, lt=1
    )
    order: int = setting(
        4, "The table's n: its context, and the token that follows.", only=MIXED, ge=1, le=256
    )
    discount: float = setting(0.8, "Taken from each of its counts.", only=MIXED, gt=0, le=1)
