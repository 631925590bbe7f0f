"""The GPT's settings: its sizes, and a switch for each change from GPT-1 to today."""

from typing import Any, Literal, Self

from pydantic import model_validator

from engine.config.fields import setting
from engine.config.model import ModelSettings

STYLES = ("gpt1", "gpt2", "modern", "llama", "speedrun")
# The value of each switch that is left unset, by style. Stored runs rely on this table.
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
        "Feed-forward units. Unset: 4 times the width, or with swiglu about 8/3, for as many weights.",
        only={"model.feed_forward": (True,)},
        ge=1,
        le=2**24,
    )
    layers: int = setting(2, "Transformer blocks.", leads=True, ge=1, le=1024)
    heads: int = setting(2, "Attention heads; they divide the width.", leads=True, ge=1)
    kv_heads: int = setting(None, "Heads with keys and values, which the others share. Unset: all.", ge=1)
    style: Literal["gpt1", "gpt2", "modern", "llama", "speedrun"] = setting(
        "modern", "Sets the default of each switch below.", leads=True
    )
    norm: Literal["post", "pre", "none"] = setting(
        None, "A norm after each sum (post), before each layer (pre), or nowhere."
    )
    norm_type: Literal["layer", "rms"] = setting(None, "LayerNorm, or RMSNorm, which subtracts no mean.")
    norm_eps: float = setting(1e-5, "Keeps a norm from dividing by zero.", gt=0, le=1)
    positions: Literal["learned", "rotary", "none"] = setting(
        None, "learned: a vector per position. rotary: queries and keys are rotated."
    )
    rotary_base: float = setting(
        None, "Rotary positions turn up to this many times slower than the fastest. Unset: 10,000.", gt=1
    )
    activation: Literal["gelu_tanh", "gelu", "relu", "relu2", "swiglu"] = setting(
        None,
        "GELU or its tanh form; ReLU or its square; SwiGLU, in which one layer gates another.",
        only={"model.feed_forward": (True,)},
    )
    block_init: Literal["normal", "depth", "zero"] = setting(
        None, "Of layers that add to the sum. normal: N(0, 0.02). depth: less if deeper. zero: 0."
    )
    tie_output: bool = setting(None, "The output layer reuses the embedding table.")
    bias: bool = setting(None, "Biases in linear layers and norms.")
    qk_norm: bool = setting(None, "Normalise queries and keys.")
    token_shift: bool = setting(None, "Each layer's input gains a learned share of the previous position's.")
    ngram_embeddings: int = setting(
        None, "Also embed the last 2, 3, ... up to this many tokens. 0: only the last.", ge=0, le=8
    )
    ngram_rows: int = setting(
        4096,
        "Rows in each of those tables.",
        only={"model.ngram_embeddings": (2, 3, 4, 5, 6, 7, 8)},
        ge=1,
        le=2**24,
    )
    residual: bool = setting(True, "Each layer adds to the running sum. Otherwise it replaces it.")
    feed_forward: bool = setting(True, "Each block has an MLP after its attention.")

    def implied(self) -> dict[str, Any]:
        switches: dict[str, Any] = {name: row[STYLES.index(self.style)] for name, row in SWITCHES.items()}
        # What is taken away must not come back by another door, nor may a start of zeros spoil the test.
        if self.positions == "none":
            switches |= {"token_shift": False, "ngram_embeddings": 0}
        if self.norm == "none":
            switches["qk_norm"] = False
        if not self.residual:
            switches["block_init"] = "normal"
        is_gated = (self.activation or switches["activation"]) == "swiglu"
        hidden = -(-self.embedding_dim // 12) * 32 if is_gated else 4 * self.embedding_dim
        return {"hidden_size": hidden, "kv_heads": self.heads, "rotary_base": 10_000.0} | switches

    @property
    def kv_width(self) -> int:
        """The numbers in a position's keys, or in its values."""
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
