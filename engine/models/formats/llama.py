"""Llama, and the many models that are stored as one, such as SmolLM2."""

from collections.abc import Mapping
from typing import Any

from engine.config import ModelSettings
from engine.config.gpt import Settings
from engine.config.root import model_settings
from engine.models.formats.adapter import Adapter, Link, refuse_foreign

# Ours and theirs.
SIZES = {
    "block_size": "max_position_embeddings",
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
# Settings of theirs that our GPT has only one value for.
FIXED = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False, "rope_scaling": None}


class Llama(Adapter):
    model_type, architecture, prefix = "llama", "LlamaForCausalLM", "model."
    reads_published = may_chat = True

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
            "num_key_value_heads": settings.kv_heads,
            "rms_norm_eps": settings.norm_eps,
            "rope_theta": settings.rotary_base,
            "attention_dropout": settings.dropout,
            **FIXED,
        }

    def settings(self, config: Mapping[str, Any], source: str) -> ModelSettings:
        rotary = dict(config.get("rope_parameters") or {})  # where transformers 5 keeps them
        foreign = [key for key, value in FIXED.items() if config.get(key, value) != value]
        foreign += [key for key in SIZES.values() if not config.get(key)]
        foreign += ["rope_parameters"] * (rotary.get("rope_type", "default") != "default")
        foreign += ["quantization_config"] * ("quantization_config" in config)
        refuse_foreign(config, foreign, source)
        head_width = config["hidden_size"] // config["num_attention_heads"]
        refuse_foreign(config, ["head_dim"] * (config.get("head_dim") not in (None, head_width)), source)
        return model_settings(
            type="gpt",
            style="llama",
            kv_heads=config.get("num_key_value_heads"),
            norm_eps=config.get("rms_norm_eps", 1e-6),
            rotary_base=float(rotary.get("rope_theta", config.get("rope_theta", 10_000))),
            tie_output=config.get("tie_word_embeddings", False),
            **{ours: config[theirs] for ours, theirs in SIZES.items()},
        )
