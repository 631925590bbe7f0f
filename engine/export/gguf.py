"""Exports a model for llama.cpp, as one GGUF file with the weights, the tokenizer and any chat template."""

import importlib.util
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.data.tokens.base import Tokenizer
from engine.data.tokens.bpe import BYTES, END_OF_TEXT, BpeTokenizer
from engine.data.tokens.characters import CharTokenizer
from engine.errors import UserError
from engine.export.tokenizer import named_tokens
from engine.models.base import LanguageModel
from engine.models.formats import obstacles
from engine.models.formats.llama_cpp import ADAPTERS, llama_cpp_form
from engine.runs.checkpoint import Checkpoint

BYTE_CHARACTERS = {byte: character for character, byte in BYTES.items()}  # as byte-level BPE writes them
LLAMA_3_WORDS = r"\p{N}{1,3}"  # Only Llama 3's pre-tokenizer pattern contains this.


@dataclass(frozen=True)
class BpeVocabulary:
    tokens: list[str]  # An end token is appended if the model has none.
    merges: list[str]
    special: set[int]  # the ids of the control tokens, which stand for no text
    added: set[int]  # These tokens are matched literally, and never built by merges.
    splitter: str  # llama.cpp's name for the pre-tokenizer, which splits text into words.
    end: int  # the id of the end token


def bpe_vocabulary(tokenizer: Tokenizer) -> BpeVocabulary:
    plain, end = tokenizer.plain, tokenizer.boundary  # `plain` lacks the special tokens that a task adds.
    if isinstance(plain, BpeTokenizer):
        tokens, merges, splitter = _from_bpe(plain)
        special, added = plain.special_ids, plain.added_ids
        end = plain.end if end is None else end
    elif isinstance(plain, CharTokenizer):
        tokens, merges = _from_characters(plain)
        splitter, special, added = "gpt-2", set(), set()
    else:
        raise UserError(
            'llama.cpp has no tokenizer like data.tokenizer = "word". Train with "char" or "bpe".'
        )
    task_tokens = range(len(plain), len(tokenizer))
    tokens += map(tokenizer.label, task_tokens)
    if end is None:  # llama.cpp would otherwise treat an ordinary token as the end.
        end = len(tokens)
        tokens.append(END_OF_TEXT)
    # llama.cpp refuses a file without merges, so one is made up that never applies.
    return BpeVocabulary(tokens, merges or ["Ā Ā"], {*special, *task_tokens, end}, added, splitter, end)


def _from_characters(tokenizer: CharTokenizer) -> tuple[list[str], list[str]]:
    """Express a character vocabulary as byte-level BPE, where a multi-byte character is built by merges."""
    tokens, merges = [], dict[str, int]()
    for token in range(len(tokenizer)):
        spelt = "".join(BYTE_CHARACTERS[byte] for byte in tokenizer.decode([token]).encode())
        tokens.append(spelt or END_OF_TEXT)
        merges |= {f"{spelt[:n]} {spelt[n]}": n for n in range(1, len(spelt))}
    return tokens, sorted(merges, key=merges.__getitem__)


def _from_bpe(tokenizer: BpeTokenizer) -> tuple[list[str], list[str], str]:
    definition = json.loads(tokenizer.definition)
    splitter = _splitter(definition.get("pre_tokenizer") or {})
    if splitter is None or (definition.get("normalizer") or {"type": "NFC"})["type"] != "NFC":
        raise UserError(
            "The base's tokenizer is not of a kind that we can write for llama.cpp: byte-level BPE. "
            "Export the run without --format, for transformers."
        )
    merges = [each if isinstance(each, str) else " ".join(each) for each in definition["model"]["merges"]]
    return list(map(tokenizer.spelling, range(len(tokenizer)))), merges, splitter


def _splitter(rule: dict[str, Any]) -> str | None:
    match rule.get("pretokenizers", [rule]):
        case [{"type": "ByteLevel", "add_prefix_space": False}]:
            return "gpt-2"
        case [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False},
        ]:
            return "smollm"
        case [{"type": "Split", "pattern": {"Regex": str(words)}}, {"type": "ByteLevel"}] if (
            LLAMA_3_WORDS in words
        ):
            return "llama-bpe"
    return None


def require_gguf(checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
    config = checkpoint.header.config
    in_the_way = list(obstacles(config.model, ADAPTERS))
    if config.is_mixture:
        in_the_way.append('mixture.type = "ngram"')
    if checkpoint.weights_under("head."):
        in_the_way.append('data.kind = "labelled"')
    if in_the_way:
        raise UserError(
            f"llama.cpp has no model with {' or '.join(in_the_way)}. "
            'It runs a GPT that writes text, with model.style = "llama" or "gpt2".'
        )
    bpe_vocabulary(tokenizer)
    if importlib.util.find_spec("gguf") is None:
        raise UserError("--format gguf needs llama.cpp's library beside nplm-tui: pip install gguf")


def write_gguf(model: LanguageModel, tokenizer: Tokenizer, name: str, path: Path) -> None:
    import gguf

    vocab = bpe_vocabulary(tokenizer)
    form = llama_cpp_form(model.cpu().state_dict(), model.settings, len(vocab.tokens))
    writer = gguf.GGUFWriter(path, form.architecture)
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    for key, value in form.sizes.items():
        add = writer.add_float32 if isinstance(value, float) else writer.add_uint32
        add(f"{form.architecture}.{key}", value)  # type: ignore[arg-type]
    _add_tokens(writer, vocab, tokenizer)
    for tensor_name, weight in form.weights.items():
        writer.add_tensor(tensor_name, weight.contiguous().numpy())
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_tokens(writer: Any, vocab: BpeVocabulary, tokenizer: Tokenizer) -> None:
    writer.add_tokenizer_model("gpt2")  # This is llama.cpp's name for byte-level BPE.
    writer.add_tokenizer_pre(vocab.splitter)
    writer.add_token_list(vocab.tokens)
    writer.add_token_types([_type_of(token, vocab) for token in range(len(vocab.tokens))])
    writer.add_token_merges(vocab.merges)
    named = named_tokens(tokenizer)
    # llama.cpp prepends the BOS token if add_bos_token is set. A chat template can also write that token.
    adds_start = tokenizer.begins_with_start
    writer.add_bos_token_id(tokenizer.start if adds_start else named.get("bos_token", tokenizer.start))
    writer.add_add_bos_token(adds_start)
    writer.add_eos_token_id(named.get("eos_token", vocab.end))
    writer.add_eot_token_id(vocab.end)  # llama.cpp stops at this token too.
    writer.add_pad_token_id(named.get("pad_token", vocab.end))
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def _type_of(token: int, vocab: BpeVocabulary) -> int:
    from gguf import TokenType

    if token in vocab.special:
        return TokenType.CONTROL
    return TokenType.USER_DEFINED if token in vocab.added else TokenType.NORMAL
