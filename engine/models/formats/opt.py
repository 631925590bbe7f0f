"""Their GPT-1 has one activation and one hidden size. OPT, with its norm after the sum, has any."""

from typing import Any

from engine.config.gpt import Settings
from engine.models.formats.adapter import Adapter, Link, before_llama
from engine.models.formats.openai import ACTIVATIONS

BLOCK_LAYERS = {
    "attention.out": "self_attn.out_proj",
    "norm1": "self_attn_layer_norm",
    "mlp.up": "fc1",
    "mlp.down": "fc2",
    "norm2": "final_layer_norm",
}


class OPT(Adapter):
    model_type, architecture, prefix = "opt", "OPTForCausalLM", "model.decoder."

    def allowed(self, settings: Settings) -> dict[str, tuple[Any, ...]]:
        return before_llama(settings) | {"norm": ("post",), "activation": tuple(ACTIVATIONS)}

    def links(self, settings: Settings) -> dict[str, Link]:
        links = {
            "embedding.weight": Link((f"{self.prefix}embed_tokens.weight",)),
            "position.weight": Link((f"{self.prefix}embed_positions.weight",), unused_rows=2),
        }
        for n in range(settings.layers):
            for kind in ("weight", "bias"):
                block = f"{self.prefix}layers.{n}"
                for ours, theirs in BLOCK_LAYERS.items():
                    links[f"blocks.{n}.{ours}.{kind}"] = Link((f"{block}.{theirs}.{kind}",))
                apart = tuple(f"{block}.self_attn.{letter}_proj.{kind}" for letter in "qkv")
                links[f"blocks.{n}.attention.qkv.{kind}"] = Link(apart, (settings.embedding_dim,) * 3)
        return links

    def config(self, settings: Settings) -> dict[str, Any]:
        return {
            "do_layer_norm_before": False,
            "max_position_embeddings": settings.block_size,
            "hidden_size": settings.embedding_dim,
            "ffn_dim": settings.hidden_size,
            "num_hidden_layers": settings.layers,
            "num_attention_heads": settings.heads,
            "activation_function": ACTIVATIONS[settings.activation],
            "dropout": settings.dropout,
            "attention_dropout": settings.dropout,
            "pad_token_id": None,
        }
