"""Our GPT as one of the architectures in transformers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from engine.config import ModelSettings
from engine.hub.names import FIXED, GPT2, SIZES, family_of, to_hub, weight_names

Weights = dict[str, Tensor]
ARCHITECTURES = {"openai-gpt": "OpenAIGPTLMHeadModel", "gpt2": "GPT2LMHeadModel"}
ACTIVATIONS = {"gelu_tanh": "gelu_new", "gelu": "gelu", "relu2": "relu2"}  # ours, and GPT-2's or OPT's
OPT_LAYERS = {
    "attention.layer.out": "self_attn.out_proj",
    "attention.norm": "self_attn_layer_norm",
    "mlp.layer.up": "fc1",
    "mlp.layer.out": "fc2",
    "mlp.norm": "final_layer_norm",
}
OPT_UNUSED_POSITIONS = 2


def obstacles(settings: ModelSettings) -> tuple[str, ...]:
    """The settings that rule out `transformers_form`."""
    if settings.type != "gpt":
        return (f'model.type = "{settings.type}"',)
    switches = settings.switches
    ruled_out = {
        'model.positions = "rotary"': switches.positions == "rotary",
        "model.qk_norm = true": switches.qk_norm,
        "model.token_shift = true": switches.token_shift,
    }
    return tuple(setting for setting, present in ruled_out.items() if present)


def transformers_form(weights: Weights, settings: ModelSettings) -> tuple[dict[str, Any], Weights]:
    """The contents of config.json and of model.safetensors."""
    missing = (name for name in weight_names(settings) if name not in weights)  # biases, which act as zeros
    weights = weights | {
        name: torch.zeros(len(weights[name.replace(".bias", ".weight")])) for name in missing
    }
    family, switches = family_of(settings), settings.switches
    common = {"tie_word_embeddings": switches.tie_output, "dtype": "float32"}
    if family is GPT2:
        own = FIXED | {
            "n_inner": settings.hidden_units,
            family.activation_key: ACTIVATIONS[switches.activation],
        }
    elif (
        switches.activation in family.activations.values()
        and settings.hidden_units == 4 * settings.embedding_dim
    ):
        own = {family.activation_key: next(iter(family.activations))}
    else:
        return _opt_config(settings) | common, _opt_weights(weights, settings)
    config = {"model_type": family.model_type, "architectures": [ARCHITECTURES[family.model_type]]}
    sizes = {theirs: getattr(settings, ours) for ours, theirs in SIZES.items()}
    dropouts = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), settings.dropout)
    return config | sizes | own | dropouts | common, to_hub(weights, settings)


def _opt_config(settings: ModelSettings) -> dict[str, Any]:
    """Their GPT-1 has one activation and one hidden size. OPT with its norm after the sum has any."""
    return {
        "model_type": "opt",
        "architectures": ["OPTForCausalLM"],
        "do_layer_norm_before": False,
        "max_position_embeddings": settings.block_size,
        "hidden_size": settings.embedding_dim,
        "ffn_dim": settings.hidden_units,
        "num_hidden_layers": settings.layers,
        "num_attention_heads": settings.heads,
        "activation_function": ACTIVATIONS[settings.switches.activation],
        "dropout": settings.dropout,
        "attention_dropout": settings.dropout,
        "pad_token_id": None,
    }


def _opt_weights(weights: Weights, settings: ModelSettings) -> Weights:
    decoder = {
        "embed_tokens.weight": weights["embedding.weight"],
        "embed_positions.weight": F.pad(weights["position.weight"], (0, 0, OPT_UNUSED_POSITIONS, 0)),
    }
    for n in range(settings.layers):
        for kind in ("weight", "bias"):
            for ours, theirs in OPT_LAYERS.items():
                decoder[f"layers.{n}.{theirs}.{kind}"] = weights[f"blocks.{n}.{ours}.{kind}"]
            thirds = weights[f"blocks.{n}.attention.layer.qkv.{kind}"].chunk(3)
            for letter, third in zip("qkv", thirds, strict=True):
                decoder[f"layers.{n}.self_attn.{letter}_proj.{kind}"] = third.clone()
    output = {} if settings.switches.tie_output else {"lm_head.weight": weights["output.weight"]}
    return {f"model.decoder.{name}": weight for name, weight in decoder.items()} | output
