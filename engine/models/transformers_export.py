"""Our GPT as one of the architectures in transformers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from engine.config import ModelSettings
from engine.models.gpt import Settings
from engine.models.transformers_import import FIXED, GPT1, GPT2, SIZES, gpt_settings, to_hub, weight_names

Weights = dict[str, Tensor]
ARCHITECTURES = {"openai-gpt": "OpenAIGPTLMHeadModel", "gpt2": "GPT2LMHeadModel"}
ACTIVATIONS = {"gelu_tanh": "gelu_new", "gelu": "gelu", "relu": "relu", "relu2": "relu2"}  # ours, theirs
OPT_LAYERS = {
    "attention.out": "self_attn.out_proj",
    "norm1": "self_attn_layer_norm",
    "mlp.up": "fc1",
    "mlp.down": "fc2",
    "norm2": "final_layer_norm",
}
OPT_UNUSED_POSITIONS = 2


def obstacles(settings: ModelSettings) -> tuple[str, ...]:
    """The settings that rule out `transformers_form`."""
    if settings.type != "gpt":
        return (f'model.type = "{settings.type}"',)
    switches = gpt_settings(settings)
    ruled_out = {
        f'model.positions = "{switches.positions}"': switches.positions != "learned",
        'model.norm = "none"': switches.norm == "none",
        "model.residual = false": not switches.residual,
        "model.feed_forward = false": not switches.feed_forward,
        "model.qk_norm = true": switches.qk_norm,
        "model.token_shift = true": switches.token_shift,
    }
    return tuple(setting for setting, present in ruled_out.items() if present)


def transformers_form(weights: Weights, model: ModelSettings) -> tuple[dict[str, Any], Weights]:
    """The contents of config.json and of model.safetensors."""
    settings = gpt_settings(model)
    form = GPT1 if settings.norm == "post" else GPT2  # the only difference between their blocks
    missing_biases = set(weight_names(settings, form)) - set(weights)
    weights = weights | {n: torch.zeros(len(weights[n.replace(".bias", ".weight")])) for n in missing_biases}
    common = {"tie_word_embeddings": settings.tie_output, "dtype": "float32"}
    if form is GPT2:
        own = FIXED | {
            "n_inner": settings.hidden_size,
            form.activation_key: ACTIVATIONS[settings.activation],
        }
    elif (
        settings.activation in form.activations.values()
        and settings.hidden_size == 4 * settings.embedding_dim
    ):
        own = {form.activation_key: next(iter(form.activations))}
    else:
        return _opt_config(settings) | common, _opt_weights(weights, settings)
    config = {"model_type": form.model_type, "architectures": [ARCHITECTURES[form.model_type]]}
    sizes = {theirs: getattr(settings, ours) for ours, theirs in SIZES.items()}
    dropouts = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), settings.dropout)
    return config | sizes | own | dropouts | common, to_hub(weights, settings, form)


def _opt_config(settings: Settings) -> dict[str, Any]:
    """Their GPT-1 has one activation and one hidden size. OPT with its norm after the sum has any."""
    return {
        "model_type": "opt",
        "architectures": ["OPTForCausalLM"],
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


def _opt_weights(weights: Weights, settings: Settings) -> Weights:
    decoder = {
        "embed_tokens.weight": weights["embedding.weight"],
        "embed_positions.weight": F.pad(weights["position.weight"], (0, 0, OPT_UNUSED_POSITIONS, 0)),
    }
    for n in range(settings.layers):
        for kind in ("weight", "bias"):
            for ours, theirs in OPT_LAYERS.items():
                decoder[f"layers.{n}.{theirs}.{kind}"] = weights[f"blocks.{n}.{ours}.{kind}"]
            thirds = weights[f"blocks.{n}.attention.qkv.{kind}"].chunk(3)
            for letter, third in zip("qkv", thirds, strict=True):
                decoder[f"layers.{n}.self_attn.{letter}_proj.{kind}"] = third.clone()
    output = {} if settings.tie_output else {"lm_head.weight": weights["output.weight"]}
    return {f"model.decoder.{name}": weight for name, weight in decoder.items()} | output
