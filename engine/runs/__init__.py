"""The run folder: checkpoints, logs and status."""
