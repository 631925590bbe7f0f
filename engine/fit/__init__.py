"""The `fit` command: train several candidate models on a file within a time limit, and keep the best."""
