"""A user's own model: getting consent to run its file, loading it, wrapping it, and checking it."""
