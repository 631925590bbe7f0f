"""A user's own model: consent to run its file, running it, fitting it to the contract, and checking it."""
