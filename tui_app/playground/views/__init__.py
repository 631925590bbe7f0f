"""Pictures and passages as lines of text, which several panes share."""
