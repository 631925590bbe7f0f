"""Compares our GPT with transformers on the real weights. It downloads 1.7 GB, so it is not in the suite.

python -m tests.benchmarks.hub_parity
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from engine.data.dialogue import Turn
from engine.data.tokens.chat import ChatTokenizer
from engine.job import finish
from engine.pretrained.hub import load_hub_model

MODELS = ("openai-community/openai-gpt", "openai-community/gpt2", "distilbert/distilgpt2")
CHATTING = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "It wasn't long before the café closed, and Åsa walked home through the rain, counting 42 lamps."
TOLERANCE = 1e-4


@torch.no_grad()
def largest_differences(name: str) -> tuple[float, float, float]:
    """In the logits: ours against theirs in fp32 and in fp64, and theirs against itself on a prefix."""
    base = finish(load_hub_model(f"hf:{name}", prepare_text=False))  # as transformers reads it
    assert base
    ours = base.model(base.settings, base.tokenizer).eval()
    # The plain form of attention, which is the one that ours computes.
    theirs = AutoModelForCausalLM.from_pretrained(
        name, attn_implementation="eager", dtype=torch.float32
    ).eval()
    tokens = torch.tensor([base.tokenizer.encode(TEXT).tolist()])
    assert tokens.tolist() == [AutoTokenizer.from_pretrained(name)(TEXT).input_ids], "the tokens differ"
    rounding = float((theirs(tokens).logits[:, :3] - theirs(tokens[:, :3]).logits).abs().max())
    single, double = (
        float((ours.to(kind)(tokens) - theirs.to(kind)(tokens).logits).abs().max())
        for kind in (torch.float32, torch.float64)
    )
    return single, double, rounding


def require_the_same_conversation() -> None:
    ours, theirs = (
        ChatTokenizer(finish(load_hub_model(f"hf:{CHATTING}")).tokenizer, []),
        AutoTokenizer.from_pretrained(CHATTING),
    )
    for earlier in ([], [Turn("system", "Be brief."), Turn("user", "Hi"), Turn("assistant", " Hello!\n\n")]):
        messages = [{"role": turn.role, "content": turn.text} for turn in (*earlier, Turn("user", TEXT))]
        expected = theirs.apply_chat_template(messages, add_generation_prompt=True)
        assert ours.after(earlier).opening(TEXT) == expected["input_ids"], "a conversation's tokens differ"


if __name__ == "__main__":
    require_the_same_conversation()
    worst = 0.0
    for model in sys.argv[1:] or (*MODELS, CHATTING):
        single, double, rounding = largest_differences(model)
        print(
            f"{model:30} fp32 {single:.1e}  fp64 {double:.1e}  theirs against itself {rounding:.1e}",
            flush=True,
        )
        worst = max(worst, single)
    sys.exit(worst > TOLERANCE)
