"""The [finetune] section, and the defaults that it changes elsewhere. The base is the pretrained model."""

from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from engine.config.data import LABELLED
from engine.config.fields import Section, setting

# This is the GPT-1 paper's recipe. The usual default, plain SGD at 0.1, would wreck a trained model.
PAPER_TRAIN = {
    "optimizer": "adamw",
    "lr": 6.25e-5,
    "beta2": 0.999,
    "weight_decay": 0.01,
    "clip": 1.0,
    "schedule": "linear",
    "final_lr_ratio": 0.0,
    "order": "epochs",
}
# These sizes apply only when training from scratch, since a base has its own.
SMALL_GPT = {"type": "gpt", "block_size": 128, "embedding_dim": 64}


class FinetuneSettings(Section):
    base: str = setting(
        "none",
        "A run folder, a preset, hf:OWNER/MODEL[@REVISION] or its folder, or none for a random start.",
        basic=True,
        min_length=1,
    )
    checkpoint: Literal["auto", "latest", "best"] = setting(
        "auto", "Which checkpoint of a base run to load. auto: the latest, unless the best is clearly better."
    )
    prepare_text: bool = setting(
        True, 'For the published GPT-1, match its pre-training text: plain punctuation, and "do n\'t".'
    )
    task: Literal["classify", "entail", "similarity", "choice"] = setting(
        "classify", "The type of the labelled task.", only=LABELLED
    )
    labels: Literal["auto", "classes", "score"] = setting(
        "auto",
        "Predict classes, or a score. auto: a score, if labels have decimals or the task is similarity.",
        only=LABELLED | {"finetune.task": ("classify", "entail", "similarity")},
    )
    answers: Literal["auto", "from-1", "from-0", "letter", "column", "text", "mixed"] = setting(
        "auto",
        "How a label names the right choice. mixed: by position where possible, and otherwise by text.",
        only=LABELLED | {"finetune.task": ("choice",)},
    )
    lm_weight: float = setting(
        0.5, "The auxiliary language-model loss's weight (lambda).", basic=True, only=LABELLED, ge=0, le=1e6
    )
    freeze: Literal["none", "blocks", "all"] = setting(
        "none", "What is frozen: nothing, the transformer blocks, or everything but the new head.", basic=True
    )
    lora_rank: int = setting(
        0, "Above 0, freeze the base and train LoRA adapters of this rank.", basic=True, ge=0, le=4096
    )
    head_dropout: float = setting(0.1, "Dropout before the new head.", only=LABELLED, ge=0, lt=1)
    context: int | None = setting(None, "Shorten the base's context to this many tokens.", ge=1)

    @model_validator(mode="after")
    def _lora_excludes_freeze(self) -> Self:
        if self.lora_rank and self.freeze != "none" and self.base != "none":
            raise ValueError(
                'LoRA freezes the whole base itself. Set finetune.freeze = "none", or lora_rank = 0.'
            )
        return self


class BaseIdentity(BaseModel, frozen=True):
    """The identity of the base weights that a LoRA checkpoint needs but does not store."""

    named: str  # This was the value of finetune.base when the weights were last found.
    source: str  # This is what that value resolved to: hf:OWNER/MODEL, or a folder.
    revision: str | None  # This is the commit on the Hugging Face Hub.
    sha256: str


def with_paper_defaults(tables: Any) -> Any:
    """If the config has a [finetune] section, fill in the fine-tuning defaults for what it leaves unset."""
    if not isinstance(tables, dict) or tables.get("finetune") is None:
        return tables
    train, model = tables.get("train", {}), tables.get("model", {})
    if isinstance(train, dict):
        tables = tables | {"train": PAPER_TRAIN | ({} if "steps" in train else {"epochs": 3}) | train}
    if isinstance(model, dict) and model.get("type", "gpt") == "gpt":
        tables = tables | {"model": SMALL_GPT | model}
    return tables
