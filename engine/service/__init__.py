"""The playground's engine thread: its commands, and the run that it has open."""
