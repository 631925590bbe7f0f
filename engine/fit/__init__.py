"""From a file to a trained model: what the file is, which models to try, and their race."""
