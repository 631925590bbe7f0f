"""Ways to look at a model or a run. None of them changes it."""
