"""The [train] and [probe] sections."""

import math
from typing import Literal, Self

from pydantic import model_validator

from engine.config.model import NEURAL
from engine.config.section import Section, setting

ADAM = NEURAL | {"train.optimizer": ("adamw", "muon")}
MUON = NEURAL | {"train.optimizer": ("muon",)}
DECAYING = NEURAL | {"train.schedule": ("step", "linear", "cosine")}


class TrainSettings(Section):
    lr: float = setting(0.1, "Learning rate: how far each step moves.", when="live", only=NEURAL, gt=0)
    steps: int = setting(10_000, "How many batches to learn from.", when="live", only=NEURAL, ge=1, le=10**12)
    minutes: float | None = setting(
        None, "Train for about this long; measured once, then recorded as steps.", only=NEURAL, gt=0, le=1e6
    )
    epochs: float | None = setting(
        None, "Train for this many passes over the data; recorded as steps.", only=NEURAL, gt=0, le=1e6
    )
    batch_size: int = setting(
        32, "Examples per step; sequences, for a GPT.", when="live", only=NEURAL, ge=1, le=10**9
    )
    optimizer: Literal["sgd", "adamw", "muon"] = setting(
        "sgd", "sgd follows the gradient; adamw scales it per weight; muon, per matrix.", only=NEURAL
    )
    schedule: Literal["constant", "step", "linear", "cosine"] = setting(
        "constant", "How the rate falls as the run goes on.", when="live", only=NEURAL
    )
    decay_start: float | None = setting(
        None,
        "Share of the run before the rate falls. Unset: half for step, else right after warm-up.",
        when="live",
        only=DECAYING,
        ge=0,
        le=1,
    )
    final_lr_ratio: float = setting(
        0.1, "The last rate, as a share of lr.", when="live", only=DECAYING, ge=0, le=1
    )
    warmup_steps: int = setting(0, "Steps over which the rate rises to lr.", when="live", only=NEURAL, ge=0)
    weight_decay: float = setting(0.0, "Pulls matrices towards zero.", when="live", only=NEURAL, ge=0)
    clip: float = setting(0.0, "Largest gradient norm; 0 for no limit.", when="live", only=NEURAL, ge=0)
    beta1: float = setting(0.9, "Memory of past gradients (momentum).", when="live", only=ADAM, ge=0, lt=1)
    beta2: float = setting(0.99, "Memory of past gradient sizes.", when="live", only=ADAM, ge=0, lt=1)
    adam_lr_ratio: float = setting(
        0.3, "Rate of the output layer, norms and biases, as a share of lr.", when="live", only=MUON, gt=0
    )
    embedding_lr_ratio: float = setting(
        3.0, "Rate of the embeddings, as a share of lr.", when="live", only=MUON, gt=0
    )
    order: Literal["random", "epochs"] = setting(
        "random", "random: draw with replacement. epochs: see everything once, then reshuffle.", only=NEURAL
    )
    eval_every: int | None = setting(
        None, "Steps between validation scores. Unset: 20 a run.", when="live", only=NEURAL, ge=1
    )
    accumulate: int = setting(
        1, "Work through each batch in this many parts, to save memory.", when="live", only=NEURAL, ge=1
    )
    checkpoint_seconds: float = setting(20.0, "Time between saves.", when="resume", only=NEURAL, ge=0)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        "auto",
        "auto: for larger models bf16, or else fp16, where the hardware has it.",
        when="resume",
        only=NEURAL,
    )
    threads: int | None = setting(
        None,
        "CPU threads, at most one a CPU. Unset: chosen by the model's size.",
        when="resume",
        only=NEURAL,
        ge=1,
        le=1024,
    )
    compile: bool = setting(
        False, "Use torch.compile: slow to start, and needs a C++ compiler.", when="resume", only=NEURAL
    )

    @property
    def decay_step(self) -> int:
        """How many steps are done when the rate starts to fall."""
        default = 0.5 if self.schedule == "step" else 0.0
        share = default if self.decay_start is None else self.decay_start
        return max(self.warmup_steps, math.ceil(share * self.steps))


class ProbeSettings(Section):
    overfit_examples: int = setting(
        32, "Examples that the overfit check memorises.", when="resume", only=NEURAL, ge=1, le=4096
    )
    overfit_steps: int = setting(
        3000, "Steps before the overfit check gives up.", when="resume", only=NEURAL, ge=1, le=10**6
    )
    lr_min: float = setting(1e-5, "The lr finder's lowest rate.", when="resume", only=NEURAL, gt=0)
    lr_max: float = setting(10.0, "The lr finder's highest rate.", when="resume", only=NEURAL, gt=0)
    lr_steps: int | None = setting(
        None,
        "Rates that the lr finder tries. Unset: by the run's length and the model's size.",
        when="resume",
        only=NEURAL,
        ge=20,
        le=10**5,
    )

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.lr_min >= self.lr_max:
            raise ValueError("probe.lr_min must be below probe.lr_max.")
        return self
