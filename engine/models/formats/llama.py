"""The Llama format of the transformers library. Many other models, such as SmolLM2, use it too."""

from typing import Any

from engine.config.gpt import Settings
from engine.models.formats.adapter import Adapter, Link

# These two tables map our names to the format's names.
SIZES = {
    "embedding_dim": "hidden_size",
    "hidden_size": "intermediate_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
}
BLOCK_LAYERS = {
    "norm1": ("input_layernorm",),
    "attention.qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attention.out": ("self_attn.o_proj",),
    "norm2": ("post_attention_layernorm",),
    "mlp.up": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.down": ("mlp.down_proj",),
}
# Our GPT supports only these values of these config entries.
FIXED = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False}


class Llama(Adapter):
    model_type, architecture, prefix = "llama", "LlamaForCausalLM", "model."

    def allowed(self, settings: Settings) -> dict[str, tuple[Any, ...]]:
        block = {"norm": ("pre",), "norm_type": ("rms",), "activation": ("swiglu",), "bias": (False,)}
        return {"positions": ("rotary",), **block}

    def links(self, settings: Settings) -> dict[str, Link]:
        rows = {
            "attention.qkv": (settings.embedding_dim, settings.kv_width, settings.kv_width),
            "mlp.up": (settings.hidden_size, settings.hidden_size),
        }
        links = {
            "embedding.weight": Link(("model.embed_tokens.weight",)),
            "norm.weight": Link(("model.norm.weight",)),
        }
        for n in range(settings.layers):
            for ours, theirs in BLOCK_LAYERS.items():
                names = tuple(f"model.layers.{n}.{each}.weight" for each in theirs)
                links[f"blocks.{n}.{ours}.weight"] = Link(names, rows.get(ours, ()))
        return links

    def config(self, settings: Settings) -> dict[str, Any]:
        return {theirs: getattr(settings, ours) for ours, theirs in SIZES.items()} | {
            "max_position_embeddings": settings.block_size,
            "num_key_value_heads": settings.kv_heads,
            "rms_norm_eps": settings.norm_eps,
            "rope_theta": settings.rotary_base,
            "attention_dropout": settings.dropout,
            **FIXED,
        }

    def settings(self, config: Any) -> dict[str, Any] | None:
        is_plain = (
            all(getattr(config, key) == value for key, value in FIXED.items())
            and config.rope_parameters["rope_type"] == "default"
            and config.head_dim * config.num_attention_heads == config.hidden_size
        )
        if not is_plain:
            return None
        return {ours: getattr(config, theirs) for ours, theirs in SIZES.items()} | {
            "style": "llama",
            "kv_heads": config.num_key_value_heads,
            "norm_eps": config.rms_norm_eps,
            "rotary_base": float(config.rope_parameters["rope_theta"]),
            "tie_output": config.tie_word_embeddings,
        }
