"""The [finetune] section, and the defaults that it brings to the others."""

from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from engine.config.data import LABELLED
from engine.config.fields import Section, setting

# The GPT-1 paper's recipe. The usual defaults, plain SGD at 0.1, would wreck a trained model.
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
# Only a random start keeps these sizes: a base brings its own.
SMALL_GPT = {"type": "gpt", "block_size": 128, "embedding_dim": 64}


class FinetuneSettings(Section):
    base: str = setting(
        "none",
        "A run folder, a preset, hf:OWNER/MODEL[@REVISION] or its folder, or none for a random start.",
        leads=True,
        min_length=1,
    )
    checkpoint: Literal["auto", "latest", "best"] = setting(
        "auto", "Of a base that is a run. auto: the latest, unless the best is clearly better."
    )
    prepare_text: bool = setting(
        True, "For the published GPT-1: plain punctuation, and don't as do n't, as in its pre-training."
    )
    task: Literal["classify", "entail", "similarity", "choice"] = setting(
        "classify", "The shape of the labelled task.", only=LABELLED
    )
    labels: Literal["auto", "classes", "score"] = setting(
        "auto",
        "auto: numbers are a score if they have fractions or grade a similarity.",
        only=LABELLED | {"finetune.task": ("classify", "entail", "similarity")},
    )
    answers: Literal["auto", "from-1", "from-0", "letter", "column", "text", "mixed"] = setting(
        "auto",
        "How a label names the right choice. mixed: by position where it could be one, else by text.",
        only=LABELLED | {"finetune.task": ("choice",)},
    )
    lm_weight: float = setting(
        0.5, "Lambda in L3 = L2 + lambda * L1.", leads=True, only=LABELLED, ge=0, le=1e6
    )
    freeze: Literal["none", "blocks", "all"] = setting(
        "none", "What stays fixed: nothing, the transformer blocks, or all but the new head.", leads=True
    )
    lora_rank: int = setting(
        0, "Above 0, the base stays fixed, and LoRA adapters of this rank learn.", leads=True, ge=0, le=4096
    )
    head_dropout: float = setting(0.1, "Dropout before the new head.", only=LABELLED, ge=0, lt=1)
    context: int | None = setting(None, "Keep only this much of the base's context. Unset: all.", ge=1)

    @model_validator(mode="after")
    def _one_way_to_train_less(self) -> Self:
        if self.lora_rank and self.freeze != "none" and self.base != "none":
            raise ValueError(
                'LoRA freezes the whole base itself. Set finetune.freeze = "none", or lora_rank = 0.'
            )
        return self


class BaseIdentity(BaseModel, frozen=True):
    """The weights that a checkpoint of adapters leaves out."""

    named: str  # finetune.base, when they were last found
    source: str  # what that stood for: hf:OWNER/MODEL, or a folder
    revision: str | None  # the hub's commit
    sha256: str


def with_paper_defaults(tables: Any) -> Any:
    """Fills in what a config with a [finetune] section leaves unsaid."""
    if not isinstance(tables, dict) or tables.get("finetune") is None:
        return tables
    train, model = tables.get("train", {}), tables.get("model", {})
    if isinstance(train, dict):
        tables = tables | {"train": PAPER_TRAIN | ({} if "steps" in train else {"epochs": 3}) | train}
    if isinstance(model, dict) and model.get("type", "gpt") == "gpt":
        tables = tables | {"model": SMALL_GPT | model}
    return tables
