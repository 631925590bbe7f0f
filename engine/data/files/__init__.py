"""Reads files, in the formats that people save them in, as texts, lists and tables."""
