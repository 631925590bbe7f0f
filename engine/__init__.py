"""Models, data, training and stored runs. Nothing here knows about terminals."""
