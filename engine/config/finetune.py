"""The [finetune] section."""

from typing import Literal

from engine.config.section import Section, setting


class FinetuneSettings(Section):
    base: str = setting("none", "A run folder, a preset, hf:OWNER/MODEL, or none for a random start.")
    task: Literal["classify", "entail", "similarity", "choice"] = setting(
        "classify", "The shape of the labelled task.", only={"data.kind": ("labelled",)}
    )
    lm_weight: float = setting(
        0.5, "Lambda in L3 = L2 + lambda * L1.", only={"data.kind": ("labelled",)}, ge=0
    )
    freeze: Literal["none", "blocks", "all"] = setting(
        "none", "What stays fixed: nothing, the transformer blocks, or all but the new head."
    )
