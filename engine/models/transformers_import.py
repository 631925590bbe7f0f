"""What transformers calls our GPT's weights and settings. The tables serve both directions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from torch import Tensor

from engine.config import ModelSettings
from engine.config.root import model_settings
from engine.errors import UserError
from engine.models.gpt import Settings

PREFIX = "transformer."
# Ours and theirs. Their matrices inside a block are stored [in, out], and ours [out, in].
BLOCK_LAYERS = {
    "attention.qkv": "attn.c_attn",
    "attention.out": "attn.c_proj",
    "norm1": "ln_1",
    "mlp.up": "mlp.c_fc",
    "mlp.down": "mlp.c_proj",
    "norm2": "ln_2",
}
SIZES = {"block_size": "n_positions", "embedding_dim": "n_embd", "layers": "n_layer", "heads": "n_head"}
# Settings of theirs that our GPT has only one value for.
FIXED = {"layer_norm_epsilon": 1e-5, "scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}


@dataclass(frozen=True)
class HubFormat:
    model_type: str
    style: str
    outer_layers: dict[str, str]  # ours and theirs
    activation_key: str
    activations: dict[str, str]  # theirs and ours, their default first


GPT1 = HubFormat(
    "openai-gpt",
    "gpt1",
    {"embedding": "tokens_embed", "position": "positions_embed"},
    "afn",
    {"gelu": "gelu_tanh"},
)
GPT2 = HubFormat(
    "gpt2",
    "gpt2",
    {"embedding": "wte", "position": "wpe", "norm": "ln_f"},
    "activation_function",
    {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "gelu": "gelu", "relu": "relu"},
)
FORMAT_BY_STYLE = {form.style: form for form in (GPT1, GPT2)}


def gpt_settings(settings: ModelSettings) -> Settings:
    return cast(Settings, settings.resolved())


def weight_names(settings: Settings, form: HubFormat) -> dict[str, str]:
    """Each of our names, and theirs."""
    layers = form.outer_layers | {
        f"blocks.{n}.{ours}": f"h.{n}.{theirs}"
        for n in range(settings.layers)
        for ours, theirs in BLOCK_LAYERS.items()
    }
    names = {
        f"{ours}.{kind}": f"{PREFIX}{theirs}.{kind}"
        for ours, theirs in layers.items()
        for kind in (("weight",) if ours in ("embedding", "position") else ("weight", "bias"))
    }
    return names if settings.tie_output else names | {"output.weight": "lm_head.weight"}


def from_hub(weights: Mapping[str, Tensor], settings: ModelSettings) -> dict[str, Tensor]:
    """Raises KeyError for a missing weight. Some files have the prefix and some do not."""
    bare = {name.removeprefix(PREFIX): weight for name, weight in weights.items()}
    own = gpt_settings(settings)
    names = weight_names(own, FORMAT_BY_STYLE[own.style]).items()
    return {ours: _turned(ours, bare[theirs.removeprefix(PREFIX)]) for ours, theirs in names}


def to_hub(weights: Mapping[str, Tensor], settings: Settings, form: HubFormat) -> dict[str, Tensor]:
    names = weight_names(settings, form).items()
    return {theirs: _turned(ours, weights[ours]).contiguous() for ours, theirs in names}


def _turned(our_name: str, weight: Tensor) -> Tensor:
    return weight.T if our_name.startswith("blocks.") and weight.dim() == 2 else weight


def settings_from_config(theirs: Mapping[str, Any], source: str) -> ModelSettings:
    """From the contents of a config.json."""
    form = next((f for f in FORMAT_BY_STYLE.values() if f.model_type == theirs.get("model_type")), None)
    if form is None:
        raise UserError(
            f"{source} is a model of type {theirs.get('model_type')!r}. Only GPT-1 (openai-gpt) and "
            "GPT-2 (gpt2) load, such as hf:openai-community/openai-gpt or hf:distilbert/distilgpt2."
        )
    activation = theirs.get(form.activation_key, next(iter(form.activations)))
    foreign = [key for key, value in FIXED.items() if theirs.get(key, value) != value]
    foreign += [key for key in SIZES.values() if key not in theirs]
    foreign += [form.activation_key] * (str(activation) not in form.activations)
    if foreign:
        raise UserError(
            f"{source} has {foreign[0]} = {theirs.get(foreign[0])!r}, which our GPT cannot follow."
        )
    ours = {ours: theirs[key] for ours, key in SIZES.items()} | {
        "type": "gpt",
        "style": form.style,
        "hidden_size": theirs.get("n_inner"),
        "activation": form.activations[activation],
        "tie_output": theirs.get("tie_word_embeddings", True),
    }
    return model_settings(**ours)
