"""The second half of GPT-1: start from a trained model, and teach it a labelled task."""
