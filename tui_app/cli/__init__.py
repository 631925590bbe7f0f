"""The commands. Each imports the engine inside its function, so that --help starts quickly."""
