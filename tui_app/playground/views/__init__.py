"""Functions that draw things as lines of text, for the panes to use."""
