"""A whole experiment: building it from its settings, training it as a run, and loading that run again."""
