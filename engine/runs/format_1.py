"""What the checkpoints of format 1 called a GPT's weights."""

import re
from typing import Any

RENAMED = {
    "attention.norm": "norm1",
    "attention.layer.qkv": "attention.qkv",
    "attention.layer.out": "attention.out",
    "mlp.norm": "norm2",
    "mlp.layer.up": "mlp.up",
    "mlp.layer.out": "mlp.down",
}


def with_todays_names(tensors: dict[str, Any]) -> dict[str, Any]:
    """Weights, and the optimizer's state for them."""
    if not any(".attention.layer." in name for name in tensors):
        return tensors
    old = re.compile("|".join(map(re.escape, RENAMED)))
    return {old.sub(lambda match: RENAMED[match[0]], name): tensor for name, tensor in tensors.items()}
