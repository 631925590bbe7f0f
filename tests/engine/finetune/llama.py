"""A tiny Llama that chats, saved as transformers saves one."""

import json
from pathlib import Path

import tokenizers
import torch
import transformers

from engine.data.tokens.bpe import BpeTokenizer
from tests.helpers import tiny

TEMPLATE = """\
{% for message in messages %}
{% if loop.first and message.role != 'system' %}<|open|>system: be brief<|close|>
{% endif %}
<|open|>{{ message.role }}: {% generation %}{{ message.content | trim }}{% endgeneration %}<|close|>
{% endfor %}
{% if add_generation_prompt %}<|open|>assistant:{% endif %}"""
COLOURS = {"sky": "blue", "grass": "green", "snow": "white", "coal": "black"}


def saved_llama(
    folder="model", context=96, dtype=torch.float32, shard_size="1GB", seed=0, template=TEMPLATE, **own
):
    words = " ".join(["system user assistant be brief what colour is", *COLOURS, *COLOURS.values()])
    pieces = tokenizers.Tokenizer.from_str(BpeTokenizer.fit([words, words], True, 330).definition)
    pieces.add_special_tokens(["<|open|>", "<|close|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, eos_token="<|close|>", chat_template=template
    )
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "max_position_embeddings": context, "vocab_size": len(tokenizer)}
    torch.manual_seed(seed)
    model = (
        transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes | own)).eval().requires_grad_(False)
    )
    for weight in model.parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    tokenizer.save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), tokenizer


def conversation(*turns, system=None):
    roles = ["user", "assistant"] * len(turns)
    first = [{"role": "system", "content": system}] * bool(system)
    return first + [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]


def write_conversations(conversations, name="talk.jsonl"):
    Path(name).write_text("".join(json.dumps({"messages": each}) + "\n" for each in conversations))
    return str(Path(name).resolve())


def chat_config(values=None, **train):
    """LoRA on the folder `model`, to tell colours."""
    asked = ("what colour is {}", "{} colour", "is {} what", "colour is {}")
    rows = [conversation(form.format(thing), colour) for thing, colour in COLOURS.items() for form in asked]
    base = {"finetune.base": str(Path("model").resolve()), "finetune.lora_rank": 4, "model.dropout": 0.0}
    return tiny(
        "gpt",
        {"data.kind": "pairs", "data.source": write_conversations(rows)} | base | (values or {}),
        **train,
    )
