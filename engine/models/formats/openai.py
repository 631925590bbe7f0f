"""The formats of GPT-1 (post-norm), GPT-2 (pre-norm), and OPT (for other post-norm models)."""

from typing import Any, ClassVar

from engine.config.gpt import Settings
from engine.models.formats.adapter import Adapter, Link, before_llama

# These tables map our names to the format's names.
BLOCK_LAYERS = {
    "attention.qkv": "attn.c_attn",
    "attention.out": "attn.c_proj",
    "norm1": "ln_1",
    "mlp.up": "mlp.c_fc",
    "mlp.down": "mlp.c_proj",
    "norm2": "ln_2",
}
SIZES = {"embedding_dim": "n_embd", "layers": "n_layer", "heads": "n_head"}
ACTIVATIONS = {"gelu_tanh": "gelu_new", "gelu": "gelu", "relu": "relu", "relu2": "relu2"}
# Our GPT supports only these values of these config entries.
FIXED = {"layer_norm_epsilon": 1e-5, "scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
OPT_BLOCK_LAYERS = {
    "attention.out": "self_attn.out_proj",
    "norm1": "self_attn_layer_norm",
    "mlp.up": "fc1",
    "mlp.down": "fc2",
    "norm2": "final_layer_norm",
}


class OpenAI(Adapter):
    prefix = "transformer."
    style: str  # our model.style for this format
    outer_layers: ClassVar[dict[str, str]]  # the layers outside the blocks: our name -> the format's
    activation_key: str  # the entry of config.json that names the activation
    activations: ClassVar[dict[str, str]]  # the format's name -> ours

    def links(self, settings: Settings) -> dict[str, Link]:
        layers = self.outer_layers | {
            f"blocks.{n}.{ours}": f"h.{n}.{theirs}"
            for n in range(settings.layers)
            for ours, theirs in BLOCK_LAYERS.items()
        }
        links = {}
        for ours, theirs in layers.items():
            is_table = ours in ("embedding", "position")
            is_linear = not is_table and "norm" not in ours
            links[f"{ours}.weight"] = Link((f"{self.prefix}{theirs}.weight",), transposed=is_linear)
            if not is_table:
                links[f"{ours}.bias"] = Link((f"{self.prefix}{theirs}.bias",))
        return links

    def config(self, settings: Settings) -> dict[str, Any]:
        activation = next(theirs for theirs, ours in self.activations.items() if ours == settings.activation)
        sizes = {theirs: getattr(settings, ours) for ours, theirs in SIZES.items()}
        dropouts = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), settings.dropout)
        return sizes | {"n_positions": settings.block_size, self.activation_key: activation} | dropouts

    def settings(self, config: Any) -> dict[str, Any] | None:
        activation = self.activations.get(getattr(config, self.activation_key))
        if not activation or any(getattr(config, key, value) != value for key, value in FIXED.items()):
            return None
        return {ours: getattr(config, theirs) for ours, theirs in SIZES.items()} | {
            "style": self.style,
            "hidden_size": getattr(config, "n_inner", None),
            "activation": activation,
            "tie_output": config.tie_word_embeddings,
        }


class GPT1(OpenAI):
    model_type, architecture, style = "openai-gpt", "OpenAIGPTLMHeadModel", "gpt1"
    outer_layers: ClassVar = {"embedding": "tokens_embed", "position": "positions_embed"}
    activation_key = "afn"
    activations: ClassVar = {"gelu": "gelu_tanh"}

    def allowed(self, settings: Settings) -> dict[str, tuple[Any, ...]]:
        shape = {"activation": ("gelu_tanh",), "hidden_size": (4 * settings.embedding_dim,)}
        return before_llama(settings) | {"norm": ("post",)} | shape


class GPT2(OpenAI):
    model_type, architecture, style = "gpt2", "GPT2LMHeadModel", "gpt2"
    outer_layers: ClassVar = {"embedding": "wte", "position": "wpe", "norm": "ln_f"}
    activation_key = "activation_function"
    activations: ClassVar = {theirs: ours for ours, theirs in ACTIVATIONS.items()} | {
        "gelu_pytorch_tanh": "gelu_tanh"
    }

    def allowed(self, settings: Settings) -> dict[str, tuple[Any, ...]]:
        return before_llama(settings) | {"norm": ("pre",), "activation": tuple(ACTIVATIONS)}

    def config(self, settings: Settings) -> dict[str, Any]:
        return super().config(settings) | FIXED | {"n_inner": settings.hidden_size}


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
                for ours, theirs in OPT_BLOCK_LAYERS.items():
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
