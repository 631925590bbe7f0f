"""How large a model is, worked out without building it: one that cannot fit must never be allocated."""

from engine.config import ModelSettings


def layer_sizes(settings: ModelSettings, vocab_size: int) -> list[tuple[str, int]]:
    width, hidden = settings.embedding_dim, settings.hidden_units
    if settings.type == "bigram":
        return [("counts", vocab_size**2)]
    if settings.type == "mlp":
        inputs = settings.block_size * width
        sizes = {
            "hidden": (inputs + 1) * hidden,
            "output": (hidden + 1) * vocab_size,
            "direct": inputs * vocab_size * settings.direct,
        }
    else:
        on = settings.switches
        norm = width * (1 + on.bias)
        around_layer = norm + width * on.token_shift
        sizes = {
            "position": settings.block_size * width * (on.positions == "learned"),
            "attention": settings.layers * (4 * width * (width + on.bias) + around_layer),
            "mlp": settings.layers * (2 * width * hidden + (hidden + width) * on.bias + around_layer),
            "norm": norm * (on.norm == "pre"),
            "output": width * vocab_size * (not on.tie_output),
        }
    return [("embedding", vocab_size * width), *((name, size) for name, size in sizes.items() if size)]


def parameter_count(settings: ModelSettings, vocab_size: int) -> int:
    return sum(size for _, size in layer_sizes(settings, vocab_size))


def floats_per_token(settings: ModelSettings, vocab_size: int, length: int) -> int:
    """Roughly how many activations a training step holds for each prediction, in sequences of `length`."""
    width, hidden = settings.embedding_dim, settings.hidden_units
    logits = 3 * vocab_size
    if settings.type == "bigram":
        return logits
    if settings.type == "mlp":
        return settings.block_size * (3 * width + 6) + 8 * hidden + logits
    scores = settings.heads * length
    kept = 16 * width + 3 * hidden + scores * (3 if settings.dropout else 1)  # by each block, for backward
    passing = 3 * scores + 4 * length  # in one block at a time, and in the mask
    return settings.layers * kept + passing + logits
