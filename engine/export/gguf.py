"""A model for llama.cpp: one file, with the weights, the tokenizer and any chat template."""

import importlib.util
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.export.gguf_tokens import Pieces, pieces_of
from engine.export.tokenizer import named_tokens
from engine.models.base import LanguageModel
from engine.models.formats import obstacles
from engine.models.formats.llama_cpp import ADAPTERS, llama_cpp_form


def require_gguf(config: Config, tokenizer: Tokenizer) -> None:
    in_the_way = [*obstacles(config.model, ADAPTERS)]
    in_the_way += ['mixture.type = "ngram"'] * config.is_mixture
    in_the_way += ['data.kind = "labelled"'] * (config.data.kind == "labelled")
    if in_the_way:
        raise UserError(
            f"llama.cpp has no model with {' or '.join(in_the_way)}. "
            'It runs a GPT that writes text, with model.style = "llama" or "gpt2".'
        )
    pieces_of(tokenizer)
    if importlib.util.find_spec("gguf") is None:
        raise UserError("--format gguf needs llama.cpp's library beside nplm-tui: pip install gguf")


def write_gguf(model: LanguageModel, tokenizer: Tokenizer, name: str, path: Path) -> None:
    import gguf

    pieces = pieces_of(tokenizer)
    form = llama_cpp_form(model.cpu().state_dict(), model.settings, len(pieces.tokens))
    writer = gguf.GGUFWriter(path, form.architecture)
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    for key, value in form.sizes.items():
        add = writer.add_float32 if isinstance(value, float) else writer.add_uint32
        add(f"{form.architecture}.{key}", value)  # type: ignore[arg-type]
    _add_tokens(writer, pieces, tokenizer)
    for tensor_name, weight in form.weights.items():
        writer.add_tensor(tensor_name, weight.contiguous().numpy())
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_tokens(writer: Any, pieces: Pieces, tokenizer: Tokenizer) -> None:
    writer.add_tokenizer_model("gpt2")  # its name for byte-level pieces
    writer.add_tokenizer_pre(pieces.splitter)
    writer.add_token_list(pieces.tokens)
    writer.add_token_types([_type_of(token, pieces) for token in range(len(pieces.tokens))])
    writer.add_token_merges(pieces.merges)
    named = named_tokens(tokenizer)
    # llama.cpp puts this token before a text if it is told to, and a chat template writes it as bos_token.
    adds_start = tokenizer.begins_with_start
    writer.add_bos_token_id(tokenizer.start if adds_start else named.get("bos_token", tokenizer.start))
    writer.add_add_bos_token(adds_start)
    writer.add_eos_token_id(named.get("eos_token", pieces.end))
    writer.add_eot_token_id(pieces.end)  # it stops at this one too
    writer.add_pad_token_id(named.get("pad_token", pieces.end))
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def _type_of(token: int, pieces: Pieces) -> int:
    from gguf import TokenType

    if token in pieces.special:
        return TokenType.CONTROL
    return TokenType.USER_DEFINED if token in pieces.added else TokenType.NORMAL
