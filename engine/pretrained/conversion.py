"""A published model becomes our GPT if that computes the same, and otherwise stays transformers' module."""

import json
from dataclasses import replace
from typing import Any

import torch

from engine.config import ModelSettings
from engine.config.model import LONGEST_CONTEXT
from engine.config.published import PUBLISHED
from engine.config.root import model_settings
from engine.errors import UserError
from engine.models.formats import ADAPTERS, adapter_for
from engine.models.published import blocks_of, our_weights
from engine.pretrained.weights import Pretrained

USUAL_CONTEXT = 2048  # for a model that states no limit
COMPARED_BLOCKS, COMPARED_TOKENS = 2, 16
# Our names and theirs. These are only for people to read: the module is built from its own configuration.
SHOWN_SIZES = {"embedding_dim": "hidden_size", "layers": "num_hidden_layers", "heads": "num_attention_heads"}
TOLERANCE = 1e-4  # as a share of the largest logit


def likely_settings(config: Any) -> ModelSettings:
    """Those of our GPT, if the configuration has nothing that it cannot follow."""
    adapter = next((each for each in ADAPTERS if each.model_type == config.model_type), None)
    if adapter and (values := adapter.settings(config)):
        try:
            return model_settings(type="gpt", block_size=_context(config), **values)
        except UserError:  # its sizes are beyond those that our GPT takes
            pass
    return _published_settings(config)


def with_weights(base: Pretrained, net: Any) -> Pretrained:
    """`net` is the model as transformers has loaded it. It is of no use afterwards."""
    as_published = replace(base, settings=_published_settings(net.config), weights=our_weights(net))
    if adapter := adapter_for(base.settings):
        weights = net.state_dict()
        shallow = base.settings.model_copy(update={"layers": min(COMPARED_BLOCKS, len(blocks_of(net)))})
        if _logits_agree(replace(base, settings=shallow, weights=adapter.our_weights(weights, shallow)), net):
            return replace(base, weights=adapter.our_weights(weights, base.settings))
    return as_published


@torch.no_grad()
def _logits_agree(shallow: Pretrained, net: Any) -> bool:
    """Both keep only their first blocks. The others have the same form, and would take much memory."""
    del blocks_of(net)[COMPARED_BLOCKS:]
    shared = min(len(shallow.tokenizer), net.config.vocab_size)
    tokens = torch.linspace(0, shared - 1, min(COMPARED_TOKENS, shallow.settings.context)).long()[None]
    ours = shallow.model(shallow.settings, shallow.tokenizer).eval()(tokens)[..., :shared]
    theirs = net.float()(tokens, use_cache=False).logits[..., :shared]
    return bool((ours - theirs).abs().max() <= TOLERANCE * theirs.abs().max())


def _published_settings(config: Any) -> ModelSettings:
    # What is left out says where the folder is, or how it was saved.
    left_out = ("_name_or_path", "auto_map", "dtype", "transformers_version")
    values = {key: value for key, value in config.to_diff_dict().items() if key not in left_out}
    text = config.get_text_config()
    sizes = {ours: getattr(text, theirs) for ours, theirs in SHOWN_SIZES.items() if hasattr(text, theirs)}
    return model_settings(
        type=PUBLISHED, block_size=_context(config), transformers_config=json.dumps(values), **sizes
    )


def _context(config: Any) -> int:
    stated: int = getattr(config.get_text_config(), "max_position_embeddings", None) or USUAL_CONTEXT
    return min(stated, LONGEST_CONTEXT)
