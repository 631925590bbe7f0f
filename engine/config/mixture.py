"""The [mixture] section."""

from typing import Literal

from engine.config.families import BY_GRADIENT
from engine.config.fields import Section, setting

MIXABLE = BY_GRADIENT | {"data.kind": ("lines", "text")}
MIXED = MIXABLE | {"mixture.type": ("ngram",)}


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
