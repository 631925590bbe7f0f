"""The commands. Modules here import the engine inside each command, so that --help never waits."""
