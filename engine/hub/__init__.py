"""GPT-1 and GPT-2 in the form that huggingface.co and transformers keep them."""
