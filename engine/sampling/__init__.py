"""Generating text from a model. The options are declared here, so that --help needs no slow imports."""

from typing import Any, NamedTuple


class SamplingOption(NamedTuple):
    type: Any
    default: Any
    help: str


SAMPLING_OPTIONS = {  # An "item" is one entry of a list, such as a name. "Running text" is continuous prose.
    "prompt": SamplingOption(str, "", "Text to continue or to answer. \\n is a line break."),
    "starts_with": SamplingOption(str, "", "The text that each item or answer begins with."),
    "n": SamplingOption(int | None, None, "How many samples. Unset: 10 items, or one running text."),
    "temperature": SamplingOption(float, 1.0, "Below 1 is safer, above 1 is more random, and 0 is greedy."),
    "top_k": SamplingOption(int | None, None, "Sample only from the k most likely tokens."),
    "top_p": SamplingOption(float, 1.0, "Keep the most likely tokens whose probabilities add up to p."),
    "max_tokens": SamplingOption(int, 300, "The most tokens in one sample."),
    "seed": SamplingOption(int | None, None, "The same seed gives the same samples. Unset: a random seed."),
    "new": SamplingOption(bool, False, "Keep only items that are nowhere in the data."),
    "unique": SamplingOption(bool, False, "Give no item twice."),
    "ends_with": SamplingOption(str, "", "Keep only items with this ending."),
    "min_length": SamplingOption(int | None, None, "The fewest characters in an item, its start included."),
    "max_length": SamplingOption(int | None, None, "The most characters in an item, its start included."),
    "stop": SamplingOption(str, "", "End a running text just before this string."),
    "repetition_penalty": SamplingOption(float, 1.0, "Above 1, repeated tokens become less likely. Try 1.1."),
}
DEFAULT_COUNT = {"items": 10, "text": 1}
CHAT_TEMPERATURE = 0.2  # At a temperature of 1, a small model's answers wander off the topic.
