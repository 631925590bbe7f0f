"""Write it yourself: the learning-rate finder."""

from torch import Tensor, nn


def rates(low: float, high: float, count: int) -> list[float]:
    """The rates to try: `count` of them, from `low` to `high`, each the same multiple of the one before."""
    # >>> the answer
    return [low * (high / low) ** (n / (count - 1)) for n in range(count)]
    # <<<


def pick(rates: list[float], losses: list[float]) -> float:
    """One step was taken at each rate, and gave that loss. Where the loss is lowest, training is about to
    break. Return a tenth of that rate.
    """
    # >>> the answer
    return rates[losses.index(min(losses))] / 10
    # <<<


class Net(nn.Module):
    """An MLP, whose learning rate is found with your two functions."""

    rates, pick = staticmethod(rates), staticmethod(pick)

    def __init__(self, vocab_size: int, block_size: int, width: int = 10, hidden_size: int = 200) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Embedding(vocab_size, width),
            nn.Flatten(),
            nn.Linear(block_size * width, hidden_size),
            nn.Tanh(),
            nn.Linear(hidden_size, vocab_size),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(tokens)
