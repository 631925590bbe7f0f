"""Reads a published model's configuration, tokenizer and weights with the transformers library.

The library is never allowed to run code from the folder, or to read weights in a form that can hold code.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from logging import CRITICAL
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Regex, normalizers, pre_tokenizers
from torch import Tensor
from transformers.utils import logging

from engine.config import ModelSettings
from engine.config.families import PUBLISHED
from engine.config.model import LONGEST_CONTEXT
from engine.config.root import model_settings
from engine.data.tokens.bpe import BpeTokenizer, Conventions
from engine.errors import UserError
from engine.models.formats import ADAPTERS, adapter_for
from engine.models.published import blocks_of, our_weights, use_built_in_kernels
from engine.pretrained.weights import Pretrained
from engine.text import first_few, shortened

# PLAIN, LETTERS, CLITIC and WORDS describe how GPT-1's training text was prepared.
PLAIN = {"[‘’‚‛´ʼ′]": "'", "[“”„‟″]": '"', "[‐‑‒–—―−]": "-", "…": "..."}
LETTERS = r"[^\W_]+"
CLITIC = r"'(?:s|m|d|ll|re|ve|em)\b"
WORDS = (
    rf"{LETTERS}(?=n't\b)|n't\b|{CLITIC}",  # do n't, it 's
    r"can(?=not\b)|gon(?=na\b)|got(?=ta\b)",
    r"(?:mrs?|ms|dr|st|jr|vs)\.|(?:[a-z]\.){2,}|\d+(?:[.:]\d+)+",  # mr. p.m. 9:30
    rf"{LETTERS}(?:(?!{CLITIC})'{LETTERS})*",  # o'clock
    r"(\S)\1*",  # a run of one punctuation mark
)
LOCAL_AND_SAFE: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
# Older files store these masks and tables, which a model now computes for itself.
CONSTANTS = re.compile(r"\.(masked_bias|attn\.bias|attention\.bias|causal_mask|inv_freq|position_ids)$")
USUAL_CONTEXT = 2048  # This is used for a model that states no limit.
COMPARED_BLOCKS, COMPARED_TOKENS = 2, 16
# This maps our settings to transformers' names, for display only. The model itself uses config.json.
SHOWN_SIZES = {"embedding_dim": "hidden_size", "layers": "num_hidden_layers", "heads": "num_attention_heads"}
TOLERANCE = 1e-4  # Logits may differ by this share of the largest one.


def with_gpt1_preparation(definition: str) -> str:
    """Add GPT-1's text preparation to its tokenizer.json. Any other tokenizer is returned unchanged.

    GPT-1's training books had their punctuation made plain, and were split into words by spaCy ("do n't").
    The hub's tokenizer.json does neither, so curly quotes become <unk>, and "don't" becomes "don ' t".
    """
    bpe = tokenizers.Tokenizer.from_str(definition)
    as_published = isinstance(bpe.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
    if not as_published or bpe.token_to_id("n't</w>") is None:
        return definition
    plain = [normalizers.Replace(Regex(fancy), mark) for fancy, mark in PLAIN.items()]
    bpe.normalizer = normalizers.Sequence([*plain, normalizers.BertNormalizer()])
    bpe.pre_tokenizer = pre_tokenizers.Split(Regex("|".join(WORDS)), "removed", invert=True)
    return str(bpe.to_str())


def read_config(folder: Path, source: str) -> Any:
    """Read config.json, and refuse a model that transformers' own classes cannot run correctly."""
    with _reading(f"config.json of {source} is not a model's configuration"):
        values, _ = transformers.PreTrainedConfig.get_config_dict(folder, local_files_only=True)
        kind, classes = values.get("model_type"), values.get("architectures") or []
        is_known = kind in transformers.CONFIG_MAPPING
        if "auto_map" in values and not (is_known and all(hasattr(transformers, name) for name in classes)):
            raise UserError(f"{source} needs code of its own, and nplm-tui never runs a model's code.")
        if not is_known:
            raise UserError(
                f"{source} is a model of type {kind!r}, which transformers {transformers.__version__} does "
                "not know. A newer one may: pip install --upgrade transformers"
            )
        if values.get("quantization_config"):
            raise UserError(f"{source} has quantised weights. Name the model that it was made from instead.")
        config = transformers.AutoConfig.from_pretrained(folder, **LOCAL_AND_SAFE)
    if not _is_causal(config):
        raise UserError(
            f"{source} is a model of type {kind!r} that does not write text from left to right. Name a "
            "causal language model, such as hf:HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    use_built_in_kernels(config)
    return config


def _is_causal(config: Any) -> bool:
    text = config.get_text_config()
    # transformers has a causal class even for BERT, whose tokens attend to later ones.
    is_masked_lm = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    is_encoder = is_masked_lm and not getattr(config, "is_decoder", False)
    looks_ahead = getattr(text, "use_bidirectional_attention", False) in (True, "all")
    has_class = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return has_class and not (is_encoder or looks_ahead or config.is_encoder_decoder)


def read_tokenizer(
    folder: Path, config: Any, source: str, prepare_text: bool, special_tokens: bool
) -> BpeTokenizer:
    # If no file names the tokenizer's class, AutoTokenizer would guess one and overrule tokenizer.json.
    is_bare = (folder / "tokenizer.json").is_file() and not (folder / "tokenizer_config.json").is_file()
    reader: Any = transformers.PreTrainedTokenizerFast if is_bare else transformers.AutoTokenizer
    with _reading(f"The tokenizer of {source} cannot be read"):
        theirs = reader.from_pretrained(folder, config=config, **LOCAL_AND_SAFE)
        definition = theirs.backend_tokenizer.to_str()
        template = theirs.chat_template
        template = template.get("default") if isinstance(template, dict) else template
        conventions = Conventions(
            theirs.bos_token or "", theirs.eos_token or "", template or "", theirs.pad_token or ""
        )
        return BpeTokenizer(
            with_gpt1_preparation(definition) if prepare_text else definition,
            True,
            special_tokens,
            conventions,
        )


def read_tensors(paths: list[Path]) -> dict[str, Tensor]:
    """Memory-map the tensors as they are stored. Their hash identifies a LoRA run's base."""
    tensors: dict[str, Tensor] = {}
    for path in paths:
        try:
            tensors |= load_file(path)
        except SafetensorError:
            raise UserError(f"{path} is cut short or damaged.") from None
    return tensors


def read_model(folder: Path, config: Any, source: str, stored: dict[str, Tensor]) -> Any:
    """Load the model in the precision of its files, so that no weight is copied or rounded."""
    precisions = {tensor.dtype for tensor in stored.values() if tensor.is_floating_point()}
    with _reading(f"The weights of {source} cannot be read"):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            dtype=precisions.pop() if len(precisions) == 1 else torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # They are then listed in the report, and refused below.
            **LOCAL_AND_SAFE,
        )
    net, report = loaded
    # transformers only warns of each of these, and then computes something other than the published model.
    if report["mismatched_keys"]:
        raise UserError(f"The weights of {source} do not fit its own settings.")
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{source} lacks the weight {missing[0]}.")
    if unused := _unused_weights(net, report["unexpected_keys"]):
        raise UserError(
            f"{source} has weights that a model of type {config.model_type!r} has no place for, and would be "
            f"wrong without them: {first_few(unused, 2)}."
        )
    return net


def _unused_weights(net: Any, unexpected: set[str]) -> list[str]:
    """Return the weights that the model has no place for, apart from extra heads such as a classifier."""
    own = {name for part in (net, net.base_model) for name, _ in part.named_children()}
    return sorted(name for name in unexpected if name.partition(".")[0] in own and not CONSTANTS.search(name))


@contextmanager
def _reading(failure: str) -> Iterator[None]:
    """Silence transformers' warnings and progress bars, and turn its errors into one-line UserErrors."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(CRITICAL)
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # A bad file can make transformers raise almost anything.
        raise UserError(f"{failure}: {shortened(' '.join(str(error).split()), 300)}") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()  # type: ignore[no-untyped-call]


def likely_settings(config: Any) -> ModelSettings:
    """Return settings for our own GPT if it supports this architecture, or else for transformers' class."""
    adapter = next((each for each in ADAPTERS if each.model_type == config.model_type), None)
    if adapter and (values := adapter.settings(config)):
        try:
            return model_settings(type="gpt", block_size=_context(config), **values)
        except UserError:  # The sizes exceed our GPT's limits.
            pass
    return _published_settings(config)


def with_weights(base: Pretrained, net: Any) -> Pretrained:
    """Move `net`'s weights into `base`, leaving `net` unusable. Use our GPT only if it gives equal logits."""
    as_published = replace(base, settings=_published_settings(net.config), weights=our_weights(net))
    if adapter := adapter_for(base.settings):
        weights = net.state_dict()
        shallow = base.settings.model_copy(update={"layers": min(COMPARED_BLOCKS, len(blocks_of(net)))})
        if _logits_agree(replace(base, settings=shallow, weights=adapter.our_weights(weights, shallow)), net):
            return replace(base, weights=adapter.our_weights(weights, base.settings))
    return as_published


@torch.no_grad()
def _logits_agree(shallow: Pretrained, net: Any) -> bool:
    """Compare our logits with transformers'. To save memory, both models keep only their first blocks."""
    del blocks_of(net)[COMPARED_BLOCKS:]
    shared = min(len(shallow.tokenizer), net.config.vocab_size)
    tokens = torch.linspace(0, shared - 1, min(COMPARED_TOKENS, shallow.settings.context)).long()[None]
    ours = shallow.model(shallow.settings, shallow.tokenizer).eval()(tokens)[..., :shared]
    theirs = net.float()(tokens, use_cache=False).logits[..., :shared]
    return bool((ours - theirs).abs().max() <= TOLERANCE * theirs.abs().max())


def _published_settings(config: Any) -> ModelSettings:
    # These keys only say where the folder is, or how it was saved.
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
