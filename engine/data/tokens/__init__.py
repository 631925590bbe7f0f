"""The character, word and BPE tokenizers, and the wrappers that add a task's special tokens to them."""
