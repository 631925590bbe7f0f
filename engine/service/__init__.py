"""The playground's engine thread, with its commands and the run that it has open."""
