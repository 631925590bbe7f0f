"""The GPT's settings: its sizes, and a switch for each change from GPT-1 to today."""

import math
from typing import Any, Literal, Self

from pydantic import model_validator

from engine.config.fields import setting
from engine.config.model import ModelSettings

STYLES = ("gpt1", "gpt2", "modern", "llama", "speedrun")
# Each row gives a switch's default for each of the STYLES. Stored runs rely on these values.
SWITCHES = {
    "norm": ("post", "pre", "pre", "pre", "pre"),
    "norm_type": ("layer", "layer", "layer", "rms", "layer"),
    "positions": ("learned", "learned", "rotary", "rotary", "rotary"),
    "activation": ("gelu_tanh", "gelu_tanh", "relu2", "swiglu", "swiglu"),
    "block_init": ("normal", "depth", "zero", "depth", "zero"),
    "tie_output": (True, True, False, True, False),
    "bias": (True, True, False, False, False),
    "qk_norm": (False, False, True, False, True),
    "token_shift": (False, False, True, False, True),
    "ngram_embeddings": (0, 0, 0, 0, 3),
}


class Settings(ModelSettings):
    name = "A GPT"
    about = "a transformer"

    hidden_size: int = setting(
        None,
        "The MLP's hidden units. Unset: 4 times the width, or about 8/3 times with swiglu.",
        only={"model.feed_forward": (True,)},
        ge=1,
        le=2**24,
    )
    layers: int = setting(2, "The number of transformer blocks.", basic=True, ge=1, le=1024)
    heads: int = setting(2, "The number of attention heads. It must divide the width.", basic=True, ge=1)
    kv_heads: int = setting(
        None, "Key/value heads. Fewer than model.heads is grouped-query attention. Unset: equal.", ge=1
    )
    style: Literal["gpt1", "gpt2", "modern", "llama", "speedrun"] = setting(
        "modern", "The architecture. It sets the defaults of norm, positions and more.", basic=True
    )
    norm: Literal["post", "pre", "none"] = setting(
        None, "Normalise after each residual addition (post), before each layer (pre), or nowhere."
    )
    norm_type: Literal["layer", "rms"] = setting(None, "LayerNorm, or RMSNorm (no mean is subtracted).")
    norm_eps: float = setting(1e-5, "The epsilon that keeps a norm from dividing by zero.", gt=0, le=1)
    positions: Literal["learned", "rotary", "none"] = setting(
        None, "learned: an embedding for each position. rotary: RoPE, which rotates queries and keys."
    )
    rotary_base: float = setting(
        None, "RoPE's base. A larger one gives lower frequencies. Unset: 10,000.", gt=1
    )
    activation: Literal["gelu_tanh", "gelu", "relu", "relu2", "swiglu"] = setting(
        None,
        "The MLP's nonlinearity: GELU's tanh approximation, GELU, ReLU, squared ReLU, or SwiGLU.",
        only={"model.feed_forward": (True,)},
    )
    block_init: Literal["normal", "depth", "zero"] = setting(
        None,
        "Initial weights of layers that write to the residual stream. normal: N(0, 0.02). depth: smaller in "
        "deeper models. zero: 0.",
    )
    tie_output: bool = setting(None, "Weight tying: the output layer reuses the embedding table.")
    bias: bool = setting(None, "Give linear layers and norms a bias.")
    qk_norm: bool = setting(None, "Normalise queries and keys (QK-norm).")
    token_shift: bool = setting(None, "Add a learned share of the previous token's vector to layer inputs.")
    ngram_embeddings: int = setting(
        None, "Add embeddings of the last 2, 3, ... tokens, up to this n. 0 turns this off.", ge=0, le=8
    )
    ngram_rows: int = setting(
        4096,
        "The number of rows in each hashed n-gram table.",
        only={"model.ngram_embeddings": (2, 3, 4, 5, 6, 7, 8)},
        ge=1,
        le=2**24,
    )
    residual: bool = setting(True, "Add each layer's output to its input (a residual connection).")
    feed_forward: bool = setting(True, "Each block has an MLP after its attention.")

    def implied(self) -> dict[str, Any]:
        switches: dict[str, Any] = {name: row[STYLES.index(self.style)] for name, row in SWITCHES.items()}
        # Removing positions, norms or residuals also turns off the switches that would hide the effect.
        if self.positions == "none":
            switches |= {"token_shift": False, "ngram_embeddings": 0}
        if self.norm == "none":
            switches["qk_norm"] = False
        if not self.residual:
            switches["block_init"] = "normal"
        is_gated = (self.activation or switches["activation"]) == "swiglu"
        # SwiGLU has three matrices, so 8/3 of the width (rounded up) has the weights of a plain 4x MLP.
        hidden = math.ceil(self.embedding_dim / 12) * 32 if is_gated else 4 * self.embedding_dim
        return {"hidden_size": hidden, "kv_heads": self.heads, "rotary_base": 10_000.0} | switches

    @property
    def kv_width(self) -> int:
        """The width of one position's keys (or values), over all key/value heads."""
        return self.embedding_dim // self.heads * (self.kv_heads or self.heads)

    @property
    def title(self) -> str:
        return f"{self.name} ({self.style})"

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        rotary = self.resolved().positions == "rotary"
        multiple = self.heads * (2 if rotary else 1)
        if self.embedding_dim % multiple:
            why = ", times 2 for rotary positions" if rotary else ""
            raise ValueError(
                f"model.embedding_dim ({self.embedding_dim}) must be a multiple of model.heads "
                f"({self.heads}){why}. Try {max(1, round(self.embedding_dim / multiple)) * multiple}."
            )
        if self.kv_heads and self.heads % self.kv_heads:
            raise ValueError(f"model.kv_heads ({self.kv_heads}) must divide model.heads ({self.heads}).")
        return self
