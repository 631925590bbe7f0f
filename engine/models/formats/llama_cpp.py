"""The tensor names and layouts of llama.cpp's GGUF format, which is exported but never read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from engine.config import ModelSettings
from engine.config.gpt import Settings
from engine.models.formats.adapter import Adapter, Link, Weights, before_llama, gpt_settings
from engine.models.formats.llama import Llama


class GgufLlama(Llama):
    def links(self, settings: Settings) -> dict[str, Link]:
        theirs = {
            "norm1": ("attn_norm",),
            "attention.qkv": ("attn_q", "attn_k", "attn_v"),
            "attention.out": ("attn_output",),
            "norm2": ("ffn_norm",),
            "mlp.up": ("ffn_gate", "ffn_up"),
            "mlp.down": ("ffn_down",),
        }
        stacked = super().links(settings)
        links = {"embedding.weight": Link(("token_embd.weight",))}
        for n in range(settings.layers):
            for layer, names in theirs.items():
                ours = f"blocks.{n}.{layer}.weight"
                links[ours] = Link(tuple(f"blk.{n}.{name}.weight" for name in names), stacked[ours].rows)
        return links | {"norm.weight": Link(("output_norm.weight",))}

    def config(self, settings: Settings) -> dict[str, Any]:
        return {
            "attention.head_count_kv": settings.kv_heads,
            "attention.layer_norm_rms_epsilon": settings.norm_eps,
            "rope.dimension_count": settings.embedding_dim // settings.heads,
            "rope.freq_base": settings.rotary_base,
        }

    def their_weights(self, weights: Mapping[str, Tensor], settings: ModelSettings) -> Weights:
        """Reorder q and k for RoPE. We pair coordinates half a head apart, and llama.cpp adjacent ones."""
        own, theirs = gpt_settings(settings), super().their_weights(weights, settings)
        half = own.embedding_dim // own.heads // 2
        for name in (name for name in theirs if name.endswith(("attn_q.weight", "attn_k.weight"))):
            theirs[name] = torch.unflatten(theirs[name], 0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        return theirs


class GgufGPT2(Adapter):
    model_type = "gpt2"

    def allowed(self, settings: Settings) -> dict[str, tuple[Any, ...]]:
        return before_llama(settings) | {"norm": ("pre",), "activation": ("gelu_tanh",)}

    def links(self, settings: Settings) -> dict[str, Link]:
        block = {
            "norm1": "attn_norm",
            "attention.qkv": "attn_qkv",
            "attention.out": "attn_output",
            "norm2": "ffn_norm",
            "mlp.up": "ffn_up",
            "mlp.down": "ffn_down",
        }
        layers: dict[str, str] = {}
        for n in range(settings.layers):
            layers |= {f"blocks.{n}.{ours}": f"blk.{n}.{theirs}" for ours, theirs in block.items()}
        tables = {
            "embedding.weight": Link(("token_embd.weight",)),
            "position.weight": Link(("position_embd.weight",)),
        }
        return tables | {
            f"{ours}.{kind}": Link((f"{theirs}.{kind}",))
            for ours, theirs in (layers | {"norm": "output_norm"}).items()
            for kind in ("weight", "bias")
        }

    def config(self, settings: Settings) -> dict[str, Any]:
        return {"attention.layer_norm_epsilon": settings.norm_eps}


ADAPTERS = (GgufLlama(), GgufGPT2())


@dataclass(frozen=True)
class GgufModel:
    architecture: str
    sizes: dict[str, int | float]  # the hyperparameters, under their GGUF names
    weights: Weights


def llama_cpp_form(weights: Mapping[str, Tensor], settings: ModelSettings, vocab_size: int) -> GgufModel:
    own = gpt_settings(settings)
    adapter = next(each for each in ADAPTERS if not each.obstacles(own))
    sizes = {
        "context_length": own.block_size,
        "embedding_length": own.embedding_dim,
        "feed_forward_length": own.hidden_size,
        "block_count": own.layers,
        "attention.head_count": own.heads,
    }
    theirs = adapter.their_weights(weights, own)
    if not own.tie_output:
        theirs["output.weight"] = theirs.pop("lm_head.weight")
    for name in theirs.keys() & {"token_embd.weight", "output.weight"}:
        # A token that was added for llama.cpp gets the mean row, so that it is never the likeliest.
        table = theirs[name]
        theirs[name] = torch.cat([table, table.mean(0).expand(vocab_size - len(table), -1)])
    return GgufModel(adapter.model_type, sizes | adapter.config(own), theirs)
