"""How a setting is declared."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

# live: changes mid-run, and is logged. resume: says where or how a run executes. new: needs a new run.
When = Literal["live", "resume", "new"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Usage:
    when: When
    only: dict[str, tuple[str, ...]]  # the setting matters only while these keys have these values


def setting(
    default: object,
    help: str,
    *,
    when: When = "new",
    only: dict[str, tuple[str, ...]] | None = None,
    **bounds: Any,
) -> Any:
    field: Any = Field(default, description=help, **bounds)
    field.metadata.append(Usage(when, only or {}))
    return field
