"""The [model] section, and what each GPT style means."""

from dataclasses import dataclass, fields, replace
from typing import Literal, Self

from pydantic import model_validator

from engine.config.section import Section, setting

MLP: dict[str, tuple[str, ...]] = {"model.type": ("mlp",)}
GPT: dict[str, tuple[str, ...]] = {"model.type": ("gpt",)}
NEURAL: dict[str, tuple[str, ...]] = {"model.type": ("mlp", "gpt")}

Norm = Literal["post", "pre"]
Positions = Literal["learned", "rotary"]
Activation = Literal["gelu_tanh", "gelu", "relu2"]
BlockInit = Literal["normal", "depth", "zero"]


@dataclass(frozen=True)
class Switches:
    norm: Norm = "post"
    positions: Positions = "learned"
    activation: Activation = "gelu_tanh"
    block_init: BlockInit = "normal"
    tie_output: bool = True
    bias: bool = True
    qk_norm: bool = False
    token_shift: bool = False


# Stored runs name a style, so changing one of these changes the run format.
STYLES = {
    "gpt1": Switches(),
    "gpt2": Switches(norm="pre", block_init="depth"),
    "modern": Switches("pre", "rotary", "relu2", "zero", False, False, qk_norm=True, token_shift=True),
}


class ModelSettings(Section):
    type: Literal["bigram", "mlp", "gpt"] = setting(
        "mlp", "bigram: a table of counts. mlp: Bengio's network. gpt: a transformer."
    )
    block_size: int = setting(3, "The context: how many tokens the model sees.", only=NEURAL, ge=1, le=2**16)
    embedding_dim: int = setting(10, "Numbers per token; a GPT's width.", only=NEURAL, ge=1, le=2**16)
    hidden_size: int | None = setting(
        None, "Hidden units. Unset: 200, or 4 times a GPT's width.", only=NEURAL, ge=1, le=2**24
    )
    dropout: float = setting(0.0, "Share of activations zeroed while training.", only=NEURAL, ge=0, lt=1)
    smoothing: float = setting(1.0, "Added to every count.", only={"model.type": ("bigram",)}, gt=0, le=1e9)
    init: Literal["classic", "scaled"] = setting(
        "scaled", "classic: all weights from N(0, 1). scaled: starts out unsure, and learns sooner.", only=MLP
    )
    direct: bool = setting(False, "Bengio's direct connections from embeddings to logits.", only=MLP)
    layers: int = setting(2, "Transformer blocks.", only=GPT, ge=1, le=1024)
    heads: int = setting(2, "Attention heads; they divide the width.", only=GPT, ge=1)
    style: Literal["gpt1", "gpt2", "modern"] = setting(
        "modern", "Sets the default of each switch below.", only=GPT
    )
    norm: Norm | None = setting(None, "LayerNorm after each sum (post) or before each layer (pre).", only=GPT)
    positions: Positions | None = setting(
        None, "learned: a vector per position. rotary: queries and keys are rotated.", only=GPT
    )
    activation: Activation | None = setting(None, "GELU, its tanh form, or squared ReLU.", only=GPT)
    block_init: BlockInit | None = setting(
        None, "normal: N(0, 0.02). depth: outputs shrink with depth. zero: outputs start at 0.", only=GPT
    )
    tie_output: bool | None = setting(None, "The output layer reuses the embedding table.", only=GPT)
    bias: bool | None = setting(None, "Biases in linear layers and norms.", only=GPT)
    qk_norm: bool | None = setting(None, "Normalise queries and keys.", only=GPT)
    token_shift: bool | None = setting(
        None, "Each layer's input gains a learned share of the previous position's.", only=GPT
    )

    @property
    def switches(self) -> Switches:
        chosen = {field.name: getattr(self, field.name) for field in fields(Switches)}
        return replace(STYLES[self.style], **{name: v for name, v in chosen.items() if v is not None})

    @property
    def hidden_units(self) -> int:
        return self.hidden_size or (4 * self.embedding_dim if self.type == "gpt" else 200)

    @property
    def context(self) -> int:
        return 1 if self.type == "bigram" else self.block_size

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.type != "gpt":
            return self
        rotary = self.switches.positions == "rotary"
        multiple = self.heads * (2 if rotary else 1)
        if self.embedding_dim % multiple:
            why = ", times 2 for rotary positions" if rotary else ""
            raise ValueError(
                f"model.embedding_dim ({self.embedding_dim}) must be a multiple of model.heads "
                f"({self.heads}){why}. Try {max(1, round(self.embedding_dim / multiple)) * multiple}."
            )
        return self
