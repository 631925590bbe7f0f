"""Reads data, splits it and tokenizes it, without importing torch. Start reading at loading.py."""
