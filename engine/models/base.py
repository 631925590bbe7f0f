"""What every model has in common.

Shapes in comments: B batch, T positions, C embedding width, V vocabulary.
"""

from torch import Tensor, nn

# What each layer of a model keeps about earlier tokens while it generates.
Memory = dict[nn.Module, Tensor]


class LanguageModel(nn.Module):
    """Tokens in, logits for the next token out.

    The bigram and the MLP read one window of `context` tokens and predict once: (B, T) -> (B, 1, V).
    The GPT is `sequential`: it predicts after every token at once: (B, T) -> (B, T, V).
    """

    context: int
    sequential = False

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        raise NotImplementedError
